"""How a pure step runs fast. Learners and methods say what to compute; only this package decides how."""

from zsgzoo.engine.choice import Workload, choose_plan
from zsgzoo.engine.gradients import Gradients
from zsgzoo.engine.kernels.frames import shifted
from zsgzoo.engine.optimiser import Adam
from zsgzoo.engine.plan import Plan
from zsgzoo.engine.scan import discounted_diagonal_sum, discounted_sum
from zsgzoo.engine.stack import require
from zsgzoo.engine.step import Step
from zsgzoo.engine.switch import switch

__all__ = [
    "Adam",
    "Gradients",
    "Plan",
    "Step",
    "Workload",
    "choose_plan",
    "discounted_diagonal_sum",
    "discounted_sum",
    "require",
    "shifted",
    "switch",
]
