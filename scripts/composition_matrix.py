"""Train every pair of methods briefly, and write docs/composition.md: python scripts/composition_matrix.py"""

from collections import defaultdict
from itertools import combinations
from pathlib import Path

from zsgzoo.errors import UsageError
from zsgzoo.learners import Learner
from zsgzoo.method import Method
from zsgzoo.runs.config import resolve
from zsgzoo.runs.settings import Settings
from zsgzoo.runs.training import Training

SHORT_RUN = {
    "steps": 128,
    "ppo": {"envs": 8, "rollout": 8, "epochs": 1, "minibatches": 2},
    "dqn": {"envs": 8, "rollout": 8, "batch": 16, "replay_ratio": 1 / 32, "warmup": 0, "sequence": 4},
    "exda": {"epochs": 1},
    "inda": {"epochs": 1},
    "secant": {"expert_share": 0.5},
    "pad": {"copies": 2},
    "ppg": {"epochs": 1, "minibatches": 1},
    "maze": {"train_levels": 4, "size": 5},
    "eval": {"episodes": 2},
    "device": "cpu",
    "threads": 1,
    "compile": False,
}

NO_LEARNER = "no learner has what both need"

INTRODUCTION = """# Which methods combine

Join names with `+`, in any order: `method=drac+ibac_sni+plr`. Hooks run by declared stage and then by name,
so `a+b` and `b+a` give the same weights. A pair is refused, before training, only if both methods decide
the same thing, or need what cannot go together.

`python scripts/composition_matrix.py` writes this page. It trains each pair on `maze` for two iterations,
under PPO or else DQN, and evaluates it; that a pair trains says nothing of whether it helps.
"""


def built_in() -> dict[str, str]:
    """Each built-in method's family, in the order of families."""
    modules = {name: cls.__module__.split(".") for name, cls in Method.registered().items()}
    families = {name: parts[2] for name, parts in modules.items() if parts[:2] == ["zsgzoo", "methods"]}
    return dict(sorted(families.items(), key=lambda item: item[::-1]))


def refusal(methods: tuple[str, ...], env: str = "maze") -> str | None:
    """Why these methods are refused, or None once they have trained. Any later failure is raised."""
    hosts = set.intersection(*({*Learner.hosts_of(Method.named(name))} for name in methods))
    if not hosts:
        return NO_LEARNER
    keys = SHORT_RUN | {"env": env, "method": methods, "learner": "ppo" if "ppo" in hosts else "dqn"}
    try:
        training = Training(resolve(Settings().overridden(keys), unused=set()))
    except UsageError as error:
        return str(error)
    with training.started() as learner:
        while not learner.is_done:
            learner.iterate()
        learner.finish()
        training.evaluator(learner, training.plan, ["test"])
    return None


def page(refusals: dict[tuple[str, str], str | None]) -> str:
    names, reasons = list(built_in()), defaultdict(list)
    for pair, reason in refusals.items():
        if reason:
            reasons[reason.partition(", as ")[2].partition(":")[0] or reason].append(" + ".join(pair))
    trained = sum(reason is None for reason in refusals.values())
    lines = [INTRODUCTION, f"Of {len(refusals)} pairs, {trained} train (·) and the rest are refused (✗).", ""]
    lines += ["| Refused because | Pairs |", "|---|---|"]
    lines += [f"| {reason} | {', '.join(f'`{pair}`' for pair in pairs)} |" for reason, pairs in reasons.items()]
    lines += ["", "| | | " + " | ".join(str(n) for n in range(1, len(names))) + " |", "|---" * (len(names) + 1) + "|"]
    for row, name in enumerate(names):
        marks = [
            "" if column >= row else "✗" if refusals[other, name] else "·" for column, other in enumerate(names[:-1])
        ]
        lines.append(f"| {row + 1} | `{name}` | " + " | ".join(marks) + " |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    outcomes = {pair: refusal(pair) for pair in combinations(built_in(), 2)}
    (Path(__file__).parent.parent / "docs" / "composition.md").write_text(page(outcomes), encoding="utf-8")
