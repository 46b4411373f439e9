"""Advancing one run, or several seeds of it with stacked weights, an iteration at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict

from zsgzoo.engine.lanes import UnstackableError, lanes_of
from zsgzoo.engine.stack import Stack
from zsgzoo.errors import TrainingError
from zsgzoo.metrics import Metrics
from zsgzoo.runs.config import RunConfig
from zsgzoo.runs.training import Training


class Alone:
    def __init__(self, training: Training) -> None:
        self.learner = training.learner

    def iterate(self, metrics: Mapping[Training, Metrics]) -> dict[Training, bool | TrainingError]:
        """Advance the runs that `metrics` has. For each: whether it is now done, or else what ended it."""
        ((training, own),) = metrics.items()
        with own.active():
            self.learner.iterate()
        own.settle()
        return {training: self.learner.is_done}

    def refresh(self, training: Training) -> None:
        """Bring that run's own learner up to date."""


class Stacked(Alone):
    """A seed always has the same lane of a stack of the same size, so it rounds alike whoever else is there."""

    def __init__(self, lead: Training, trainings: Sequence[Training]) -> None:
        super().__init__(lead)
        self.lanes = {training: lead.plan.stack.index(training.learner.seed) for training in trainings}
        present = {lane: training.learner for training, lane in self.lanes.items()}
        members = [present.get(lane, trainings[0].learner) for lane in range(len(lead.plan.stack))]
        self.stack = Stack(lead.learner, members)
        self.stack.live = set(present)

    def iterate(self, metrics: Mapping[Training, Metrics]) -> dict[Training, bool | TrainingError]:
        with Metrics().active() as logged, self.stack.running():
            self.learner.iterate()
        names, means = logged.packed()
        rows, stopped = means.tolist(), lanes_of(self.learner.stopped).tolist()
        is_last, outcomes = self.learner.iterations >= self.learner.setup.iterations, {}
        for training, own in metrics.items():
            lane = self.lanes[training]
            own.add(names, rows[lane])
            outcomes[training] = self.stack.failures.get(lane) or is_last or stopped[lane]
            if outcomes[training]:
                self.stack.live.discard(lane)
        return outcomes

    def refresh(self, training: Training) -> None:
        self.stack.hand_back(self.lanes[training])


@contextmanager
def lockstep(trainings: Sequence[Training]) -> Iterator[Alone]:
    """The trainings have started, and have all taken as many steps."""
    first = trainings[0]
    if not first.plan.stack:
        yield Alone(first)
        return
    if reason := first.why_not_stacked():
        raise UnstackableError(reason)
    lead = Training(first.config, asdict(first.plan))
    lead.plan = first.plan
    for training in trainings:
        training.plan.steps = lead.plan.steps
    with lead.started():
        lead.restore(first.checkpoint())
        yield Stacked(lead, trainings)


def why_a_stack_fails(config: RunConfig, seeds: Sequence[int]) -> str | None:
    """What an iteration of these seeds, stacked but not compiled, shows to stand in the way."""
    trainings = [Training(config.changed(seed=seed, stack=[*seeds], compile=False)) for seed in seeds]
    with ExitStack() as stack:
        for training in trainings:
            stack.enter_context(training.started())
        try:
            stack.enter_context(lockstep(trainings)).iterate({training: Metrics() for training in trainings})
        except UnstackableError as error:
            return str(error)
    return None
