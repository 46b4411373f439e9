"""A run that is on disk: its results, its policy, and evaluating it again."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from zsgzoo.agent import Agent
from zsgzoo.engine.plan import resolve_device
from zsgzoo.errors import TrainingError, UsageError
from zsgzoo.evaluation import Eval, Evaluation, Evaluator
from zsgzoo.evaluation.export import export_policy
from zsgzoo.evaluation.policy import Policy
from zsgzoo.runs.config import RunConfig, resolve
from zsgzoo.runs.folder import RunFolder, atomically, claimed, refuse_if_used
from zsgzoo.runs.settings import Settings, dotted, read_settings
from zsgzoo.runs.training import Training, load_learner

# What evaluating again may change, besides the environment's own options.
_EVALUATION_KEYS = {"env", "eval", "device", "threads", "plugins"}


class Run:
    """A run folder. `result` and `metrics` only read files; `policy` and `evaluate` rebuild the agent."""

    def __init__(self, path: str | Path, plugins: Any = None, config: RunConfig | None = None) -> None:
        self.folder = RunFolder(path)
        if not self.folder.config.is_file():
            raise UsageError(f"{path} is not a run folder, as it has no config.yaml.")
        self._settings = read_settings(self.folder.config).overridden({"plugins": plugins, "device": "cpu"})
        self._config = config

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def result(self) -> dict[str, Any]:
        """The content of result.json."""
        result = self.folder.read_result()
        if result is None:
            raise UsageError(f"The run in {self.path} has not finished, so it has no result yet.")
        return result

    @property
    def metrics(self) -> list[dict[str, Any]]:
        return self.folder.read_metrics()

    @property
    def agent(self) -> Agent:
        return self._training.learner.agent

    @cached_property
    def policy(self) -> Policy:
        """The frozen policy, on the CPU: a TensorDictModule that also has `reset` and `act` for NumPy."""
        return Policy(self._training.learner, self._training.env, self._training.config.eval.adapt)

    @cached_property
    def _training(self) -> Training:
        config = self._config or resolve(self._settings)
        config = replace(config, eval=Eval(**config.eval.options() | {"videos": 0}))  # acting needs no renderer
        training = Training(config.changed(device="cpu", compile=False, stack=False))
        state, wanted = self.folder.load_checkpoint()["learner"], training.learner.state_dict().keys()
        load_learner(training.learner, {key: value for key, value in state.items() if key in wanted})
        return training

    def evaluate(self, out: str | Path | None = None, **overrides: Any) -> dict[str, Any]:
        """Evaluate the saved policy again, on its own splits or on others, and keep the result beside it."""
        training, changes = self._training, dict(dotted(overrides))
        config = resolve(self._settings_for_evaluation(changes))
        for key in changes:
            if key.partition(".")[0] not in {*_EVALUATION_KEYS, config.env.cls.name}:
                raise UsageError(f"{key} belongs to training. Only the environment, eval.* and device can change.")
        env, learner = config.env.make(), training.learner
        spec, trained = env.spec(), learner.agent.spec
        if (spec.observation, spec.action) != (trained.observation, trained.action):
            raise UsageError(f"The policy was trained on other observations or actions than {env.label} now has.")
        threads = training.plan.threads if config.general.threads == "auto" else config.general.threads
        plan = replace(training.plan, device=resolve_device(changes.get("device", "auto")), threads=threads)
        evaluator = Evaluator(env, env.splits(learner.seed), config.eval, training.evaluator.splits["train"])
        unused = (path for n in count(1) if not (path := self.path / "evaluations" / str(n)).exists())
        folder = RunFolder(out or next(unused))
        refuse_if_used(folder.path)
        with claimed(folder.path), plan.applied(), closing(evaluator):
            evaluation = evaluator(learner.to(plan.device), plan, evaluator.names, film=True)
            learner.cpu()
            result = training.result(evaluation, env) | {"plan": asdict(plan), "path": str(folder.path)}
            folder.save_config(config.to_dict())
            save_videos(folder, evaluation)
            folder.save_result(result, evaluation.episodes)
        return result

    def export(self, out: str | Path | None = None, **keys: Any) -> Path:
        """Write the policy with `torch.export`. It acts as the run was evaluated, unless `eval.*` differs."""
        changes = dict(dotted(keys))
        for key in changes.keys() - {"eval.actions", "eval.adapt"}:
            raise UsageError(f"Exporting takes out, eval.actions, eval.adapt and plugins, but not {key}.")
        path, training = Path(out or self.path / "policy.pt2").expanduser(), self._training
        if path.exists():
            raise UsageError(f"{path} already exists, and is never overwritten: remove it, or name a new file in out.")
        if path.suffix != ".pt2":
            raise UsageError(f"torch expects the name of an exported file to end in .pt2: write out={path}.pt2")
        how = Eval(**training.config.eval.options() | {key.removeprefix("eval."): x for key, x in changes.items()})
        content = export_policy(training.learner, training.env, how.actions == "greedy", how.adapt)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomically(path) as file:
                file.write(content)
        except (OSError, TrainingError) as error:
            raise UsageError(f"Cannot write {path} ({error.__context__ or error}): choose another out.") from None
        return path

    def _settings_for_evaluation(self, changes: Mapping[str, Any]) -> Settings:
        # The agent is built already, so the modules that its own environment names are trusted.
        config = self._training.config
        trusted = [*config.plugins, *self._training.env.imports()]
        settings = replace(self._settings, wanted_plugins=())
        return settings.overridden({"plugins": trusted, **changes})


def save_videos(folder: RunFolder, evaluation: Evaluation) -> None:
    for name, content in (evaluation.videos | evaluation.arrays).items():
        (folder.path / name).parent.mkdir(exist_ok=True)
        with atomically(folder.path / name) as file:
            file.write(content)
