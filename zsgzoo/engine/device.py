"""Trying a device's fast paths against the plain ones when a run starts, and keeping only those that agree."""

import torch

from zsgzoo.agent import Agent
from zsgzoo.engine.kernels import verify
from zsgzoo.engine.plan import Plan
from zsgzoo.engine.rehearsal import rehearsal
from zsgzoo.rng import Rng

# bfloat16 keeps 8 bits of each number, and the errors of successive layers add up.
MOST_FEATURE_ERROR = 0.03


def prepare_device(plan: Plan, agent: Agent) -> None:
    if plan.device.startswith("cuda"):
        plan.steps |= {f"kernel {name}": how for name, how in verify(plan.device).items()}
    if plan.precision == "bfloat16" and (fault := _fault_of_bfloat16(agent, plan.device)):
        plan.precision = "float32"
        plan.note("convolutions", "in float32", fault)
    agent.is_narrow = plan.precision == "bfloat16"


@torch.no_grad()
def _fault_of_bfloat16(agent: Agent, device: str) -> str | None:
    rng, features = Rng(0, "precision"), []
    frames = agent.spec.map(agent.spec.zeros(8), lambda x: rng.integers(256, *x.shape).to(x.dtype), "image")
    try:
        for agent.is_narrow in (False, True):
            with rehearsal(agent):
                features.append(agent.embed(frames.to(device), role="act")["features"])
    except RuntimeError as error:
        return f"bfloat16 failed: {str(error).splitlines()[0]}"
    plain, narrow = features
    return None if (narrow - plain).norm() <= MOST_FEATURE_ERROR * plain.norm() else "bfloat16 gives other features"
