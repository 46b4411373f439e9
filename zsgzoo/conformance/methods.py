"""The checks of a method, on one environment. Each is a function whose name is what it shows."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import torch
from tensordict import TensorDict

from zsgzoo.conformance.report import Conformance, Failed, Skipped
from zsgzoo.conformance.watch import WatchedRun, first_difference, snapshot
from zsgzoo.engine.rehearsal import rehearsal
from zsgzoo.evaluation import Evaluation
from zsgzoo.learners.trainer import Trainer
from zsgzoo.runs.config import RunConfig
from zsgzoo.runs.training import Training

TIMED_ITERATIONS = 3
SEEDS_TRIED = 5


class MethodChecks:
    def __init__(self, config: RunConfig, usual: RunConfig) -> None:
        """`config` is a short run with the method alone, and `usual` one of the environment's usual sizes."""
        self.config, self.usual = config, usual
        self.method = config.methods[0].make()

    def run(self, report: Conformance) -> None:
        subject = f"{self.method.name} on {self.config.env_label} under {self.config.learner.cls.name}"
        if not report.attempt(subject, self.trains):
            return
        for check in (
            self.changes_something,
            self.zero_strength_is_the_bare_learner,
            self.starts_at_ratio_one,
            self.restores_its_state,
            self.leaves_observations_untouched,
            self.evaluation_changes_nothing,
            self.sees_no_test_context,
            self.micro_batches_agree,
        ):
            report.attempt(subject, check)
        report.attempt(subject, self.compiles, "measured")
        report.attempt(subject, self.costs, "measured")

    @cached_property
    def trained(self) -> WatchedRun:
        return WatchedRun(self.config)

    @cached_property
    def bare(self) -> WatchedRun:
        return WatchedRun(replace(self.config, methods=()))

    def trains(self) -> None:
        if self.trained.weights == self.trained.initial_weights:
            raise Failed("The weights are the same after training as before.")

    def changes_something(self) -> None:
        # A method that acts only on some turn of events may not meet it in one short run.
        longer = 4 * self.config.general.steps
        seeds = (self.config.general.seed + more for more in range(1, SEEDS_TRIED))
        others = (MethodChecks(self.config.changed(seed=seed, steps=longer), self.usual) for seed in seeds)
        if self._equals_bare() and all(other._equals_bare() for other in others):
            raise Failed("Weights and scores equal the bare learner's. Is a hook misspelt, or a term detached?")

    def _equals_bare(self) -> bool:
        return self.trained.weights == self.bare.weights and _evaluate(self.trained) == _evaluate(self.bare)

    def zero_strength_is_the_bare_learner(self) -> str:
        options, recipe = self.method.zero_strength(), self.config.methods[0]
        if options is None:
            raise Skipped("Its zero_strength() names no such options.")
        idle = WatchedRun(replace(self.config, methods=(replace(recipe, options=recipe.options | options),)))
        setting = " ".join(f"{key}={value}" for key, value in options.items())
        if idle.weights != self.bare.weights:
            raise Failed(f"With {setting} the weights differ from the bare learner's.")
        terms = {name for name in self.trained.metrics if name.startswith("loss/")}
        if left_out := sorted(self.trained.hooks_run - idle.hooks_run | terms - idle.metrics.keys()):
            raise Failed(f"With {setting}, {left_out[0]} is left out, so this shows nothing: compute it anyway.")
        return setting

    def starts_at_ratio_one(self) -> None:
        if not self.method.keeps_ratio():
            raise Skipped("Its keeps_ratio() declares that it does not.")
        with self._minibatches() as (trainers, batches):
            for trainer, batch in zip(trainers, batches, strict=True):
                if "log_prob" not in batch:
                    raise Skipped("This learner has no probability ratio.")
                if "policy" in trainer.update.parts:
                    policy = trainer.learner.agent.distribution(trainer.outputs(batch))
                    if (gap := (policy.log_prob(batch["action"]) - batch["log_prob"]).abs().max().item()) > 1e-4:
                        raise Failed(
                            f"Before any step, log-probabilities differ by up to {gap:.2g} from those of acting. "
                            "Hold its noise with self.rng.held(), or have keeps_ratio() return False."
                        )

    def restores_its_state(self) -> None:
        resumed = WatchedRun(self.config, resume=self.trained.checkpoints[len(self.trained.checkpoints) // 2])
        if key := first_difference(resumed.state, self.trained.state):
            raise Failed(f"A run resumed halfway ends with another '{key}'. Keep state in tensors, and use self.rng.")

    def leaves_observations_untouched(self) -> None:
        for hook in sorted(self.trained.hooks_that_wrote):
            raise Failed(f"Its {hook} hook changes observations in place: make a new tensor instead.")

    def evaluation_changes_nothing(self) -> None:
        learner = self.trained.training.learner
        before, first = snapshot(learner), _evaluate(self.trained)
        if key := first_difference(before, snapshot(learner)):
            raise Failed(f"Evaluating changes '{key}', so test episodes would teach the agent.")
        if first != _evaluate(self.trained):
            raise Failed("Evaluating twice gives different episodes, so something carries over.")

    def sees_no_test_context(self) -> None:
        for split in sorted(self.trained.held_out_uses):
            raise Failed(f"Training draws contexts from the split '{split}'.")
        if not all(self.trained.training.learner.setup.train.contains(played).all() for played in self.trained.played):
            raise Failed("Training plays contexts that are outside the training set.")

    def micro_batches_agree(self) -> str:
        whole = []
        with self._minibatches() as (trainers, batches):
            for trainer, batch in zip(trainers, batches, strict=True):
                generator = torch.get_rng_state()
                shapes = {name: term.shape for name, term in trainer.losses(batch).items()}
                if not torch.equal(generator, torch.get_rng_state()):
                    return "It draws from torch's generator, so minibatches stay whole; self.rng would let them split."
                for name in trainer.gradients.terms_changed_by_splitting(batch):
                    if shapes.get(name) and not self.method.couples_samples:
                        raise Failed(
                            f"The term '{name}' has an entry for each sample, but depends on the others. Return its "
                            "mean if that is meant, or declare couples_samples if a layer is the cause."
                        )
                    whole.append(name)
        return f"Minibatches stay whole, for {', '.join(whole)}." if whole else ""

    def compiles(self) -> str:
        traced = WatchedRun(self.config, traced=True)
        plan = traced.training.plan
        if slow := [f"The step '{step}' runs {how}." for step, how in plan.steps.items() if how.startswith("eagerly")]:
            return f"No. {slow[0]}"
        if plan.backend == "inductor":
            return "Yes."
        if key := first_difference(traced.state, self.trained.state, tolerance=1e-3):
            raise Failed(f"Traced, the run ends with another '{key}' than it does eagerly.")
        return "Yes: every step traces into one graph. Add compile=true to build the machine code too."

    def costs(self) -> str:
        ratio = _seconds(self.usual) / _seconds(replace(self.usual, methods=()))
        return f"{ratio:.1f}x the bare learner's time, over {TIMED_ITERATIONS} eager iterations."

    @contextmanager
    def _minibatches(self) -> Iterator[tuple[list[Trainer], list[TensorDict]]]:
        """Each regular update's first minibatch, on a fresh rollout after some training."""
        with Training(self.config).started() as learner:
            learner.iterate()
            # A policy that is nearly uniform would hide any change to its inputs.
            for head in (weight.data for weight in learner.agent.policy_head.parameters() if weight.ndim == 2):
                head /= torch.linalg.matrix_norm(head, 2)
            rollout = learner.gather()
            every = [trainer for trainer in learner.trainers.values() if isinstance(trainer, Trainer)]
            trainers = [trainer for trainer in every if trainer.update.every and not trainer.update.during[0]]
            with rehearsal(learner):
                yield trainers, [trainer.first_minibatch(rollout) for trainer in trainers]


def _evaluate(run: WatchedRun) -> Evaluation:
    training = run.training
    with training.plan.applied():
        try:
            return training.evaluator(training.learner, training.plan, ["test"])
        finally:
            training.evaluator.close()


def _seconds(config: RunConfig) -> float:
    options = config.learner.options | config.learner.make().steady()
    with Training(replace(config, learner=replace(config.learner, options=options))).started() as learner:
        learner.iterate()
        started = time.perf_counter()
        for _ in range(TIMED_ITERATIONS):
            learner.iterate()
        return time.perf_counter() - started
