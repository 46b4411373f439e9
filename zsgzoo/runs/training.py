"""A run in memory: its environment, learner and evaluator, built from its config."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import cached_property
from typing import Any

import torch

from zsgzoo.agent import Encoder
from zsgzoo.engine import Plan, choose_plan
from zsgzoo.engine.device import prepare_device
from zsgzoo.engine.plan import resolve_device
from zsgzoo.envs import Environment
from zsgzoo.errors import UsageError
from zsgzoo.evaluation import Evaluation, Evaluator
from zsgzoo.evaluation.factors import score_by_factors
from zsgzoo.learners import Learner
from zsgzoo.learners.actor import Actor
from zsgzoo.memory import refuse_unless_it_fits
from zsgzoo.registry import defined_by, plugin_module
from zsgzoo.rng import derive_seed
from zsgzoo.runs.config import PLAN_KEYS, RunConfig
from zsgzoo.runs.folder import FORMAT, RunFolder
from zsgzoo.runs.provenance import describe_code, is_users, plugins_within
from zsgzoo.state import load_state

PERIODIC_SPLITS = ("train", "validation", "test")
# Python with torch loaded.
PROCESS_BYTES = 300_000_000


class Training:
    """Making one builds the networks and refuses what cannot work. Nothing is written, or played until it starts."""

    def __init__(
        self, config: RunConfig, earlier_plan: Mapping[str, Any] | None = None, most_threads: int | None = None
    ) -> None:
        """What the config leaves to `auto` follows `earlier_plan`, so that a resumed run computes as it began."""
        self.config, general = config, config.general
        self.env = config.env.make()
        spec, splits = self.env.spec(), self.env.splits(general.seed)
        if missing := [name for name in PERIODIC_SPLITS if name not in splits]:
            raise UsageError(f"The environment {self.env.label} has no '{missing[0]}' split: add it to splits().")
        self.evaluator = Evaluator(self.env, splits, config.eval, splits["train"])
        self.learner = config.learner.make()
        methods = [method.make() for method in config.methods]
        self.learner.build(spec, splits["train"], methods, config.net, general.steps, general.seed)
        if general.episodes:
            self.learner.limit_episodes(general.episodes)
        self.workload = self.learner.workload(simulates_on_host=not self.env.traceable)
        self.plan = self._choose_plan(earlier_plan, most_threads)
        self.learner.refer("validate", self._validate)
        self.learner.refer("load_actor", self._load_actor)
        self.iterations = self.learner.setup.iterations
        self.total_steps = self.iterations * self.learner.steps_per_iteration

    def _choose_plan(self, earlier: Mapping[str, Any] | None, most_threads: int | None) -> Plan:
        general = self.config.general
        wanted = {key: getattr(general, key) for key in PLAN_KEYS}
        if earlier:
            kept = {**earlier, "device": "cpu" if earlier["device"] == "cpu" else "auto"}
            if resolve_device(general.device) == "cpu" != earlier["device"]:
                kept["precision"] = "auto"
            wanted = {key: kept[key] if value == "auto" else value for key, value in wanted.items()}
        if not (isinstance(wanted["stack"], list) and general.seed in wanted["stack"]):
            wanted["stack"] = []
        plan = choose_plan(self.workload, **wanted)
        if wanted["threads"] == "auto" and most_threads:
            plan.threads = min(plan.threads, most_threads)
        if earlier and earlier["device"] == plan.device and not plan.stack:
            plan.micro_batch = earlier["micro_batch"]
        return plan

    @cached_property
    def code(self) -> dict[str, Any]:
        """The versions, commit and hashes of the code that this run uses."""
        net, named = self.config.net, [plugin_module(source) for source in self.config.plugins]
        used = [type(self.env), type(self.learner), *plugins_within(list(self.learner.methods))]
        used += [Encoder.named(name) for name in (net.encoder, *net.encoders.values()) if name != "auto"]
        used += [
            part for part in (*self.env.outside_code(), *map(sys.modules.get, self.env.imports())) if is_users(part)
        ]
        # A file that defines no plug-in can only have been named for what else it does.
        return describe_code([*used, *(module for module in named if not defined_by(module.__name__))])

    @cached_property
    def memory_needs(self) -> dict[str, int]:
        """The least bytes that the run holds at its peak, by what takes them."""
        methods = {f"the method {method.name}": method.memory_need() for method in self.learner.methods}
        needs = self.learner.memory_needs(self.plan) | methods
        return {key: need * (len(self.plan.stack) or 1) for key, need in needs.items()} | {"the process": PROCESS_BYTES}

    @property
    def bytes_per_seed(self) -> int:
        return (sum(self.memory_needs.values()) - PROCESS_BYTES) // (len(self.plan.stack) or 1)

    def why_not_stacked(self) -> str | None:
        """What rules out stacking this run's seeds. A step that cannot be traced shows only when it is tried."""
        if not self.env.traceable:
            return f"{self.env.label} is simulated outside torch"
        if not self.learner.stacks:
            return f"the learner {self.learner.name} computes outside its steps"
        return next((f"{m.name} has a phase of ordinary Python" for m in self.learner.methods.using("phase")), None)

    def refuse_unless_it_fits(self, at_once: int = 1) -> None:
        refuse_unless_it_fits(self.memory_needs, self.plan.device, at_once)

    def initialise(self) -> dict[str, str] | None:
        """Give the agent the weights and normalisers of the run that `init_from` names, and say which they were."""
        source, agent = self.config.general.init_from, self.learner.agent
        if source is None:
            return None
        saved = RunFolder(source).load_checkpoint()["learner"]
        state = {key.removeprefix("agent."): value for key, value in saved.items() if key.startswith("agent.")}
        shapes = [{key: value.shape for key, value in each.items()} for each in (state, agent.state_dict())]
        if differing := sorted({key for key, _ in shapes[0].items() ^ shapes[1].items()}):
            raise UsageError(
                f"init_from={source} has another network, starting with '{differing[0]}': use its environment's "
                "observations and actions, its net.* options, and its methods that add layers."
            )
        agent.load_state_dict(state)
        return {"path": source, "weights_sha256": agent.weights_sha256()}

    @contextmanager
    def started(self) -> Iterator[Learner]:
        """The learner, ready to iterate, with its environments open and the plan in force."""
        learner, plan = self.learner, self.plan
        with plan.applied(), closing(self.evaluator), closing(self.env.open(learner.setup.envs, plan.threads)) as envs:
            torch.manual_seed(derive_seed(learner.seed, "global"))
            learner.to(plan.device)
            prepare_device(plan, learner.agent)
            learner.start(envs, plan)
            yield learner

    def _validate(self) -> float:
        return self.evaluator(self.learner, self.plan, ["validation"]).splits["validation"]["return"]

    def _load_actor(self, path: str) -> tuple[Actor, bool]:
        """The policy of a saved run, and whether it acts greedily."""
        from zsgzoo.runs.saved import Run  # which builds on this module

        saved = Run(path, self.config.plugins)._training
        return Actor(saved.learner.agent, saved.learner.methods, "evaluate"), saved.config.eval.actions == "greedy"

    def checkpoint(self) -> dict[str, Any]:
        generators = {"cpu": torch.get_rng_state()}
        if self.plan.device.startswith("cuda"):
            generators["cuda"] = torch.cuda.get_rng_state(self.plan.device)
        state = {"learner": self.learner.state_dict(), "experience": self.learner.kept_experience()}
        return {"steps": self.learner.steps_done, "plan": asdict(self.plan), "generators": generators, **state}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Put a started learner in the state of a checkpoint."""
        load_learner(self.learner, checkpoint["learner"])
        self.learner.restore_experience(checkpoint["experience"])
        if self.learner.is_done:  # no step will run again to say how it ran
            self.plan.steps = checkpoint["plan"]["steps"]
        torch.set_rng_state(checkpoint["generators"]["cpu"])
        if "cuda" in checkpoint["generators"] and self.plan.device.startswith("cuda"):
            torch.cuda.set_rng_state(checkpoint["generators"]["cuda"], self.plan.device)

    def result(self, evaluation: Evaluation, env: Environment | None = None) -> dict[str, Any]:
        """`env` is the environment evaluated on, if not the one trained on."""
        env, contexts = env or self.env, self.learner.setup.train.size
        return {
            "format": FORMAT,
            "env": env.label,
            "learner": self.learner.name,
            "methods": self.config.method_names,
            "seed": self.learner.seed,
            "steps": self.learner.steps_done,
            "episodes": self.learner.episodes_done(),
            "weights_sha256": self.learner.agent.weights_sha256(),
            "splits": evaluation.splits,
            "gap": evaluation.gap,
            "problem": {"diagnostic": env.is_diagnostic, "train_contexts": contexts, "score_range": env.score_range()},
            "plan": asdict(self.plan),
            "code": self.code,
            "by_factor": score_by_factors(evaluation.episodes),
        }


def load_learner(learner: Learner, state: Mapping[str, Any]) -> None:
    try:
        load_state(learner, state)
    except KeyError as error:
        raise UsageError(
            f"The checkpoint does not fit its config or plug-ins: {error} is missing or differs."
        ) from None
