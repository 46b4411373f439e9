"""`zsgzoo check` passes on all that is built in, and each of its checks catches what it is for."""

from pathlib import Path

import pytest
import torch
from helpers import extra
from tasks import Lengths

import zsgzoo
from zsgzoo import Chain, Choice, Environment, Factors, Integers, Learner, Method
from zsgzoo.conformance import methods
from zsgzoo.envs import CartPole

METHODS = list(Method.registered())
ON_VECTORS_TOO = [name for name in METHODS if not Method.named(name).needs & {"pixels", "maps"}]
ENVIRONMENTS = [
    name for name, cls in Environment.registered().items() if cls.__module__.startswith("zsgzoo.") and not cls.variants
]


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    monkeypatch.setattr(methods, "_seconds", lambda config: 1.0)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_conforms_and_traces(name):
    report = zsgzoo.check(name, env="maze")
    assert report, report.failures
    assert all(finding.detail.startswith("Yes") for finding in report.findings if finding.check == "compiles")


# Between them and the maze: pixels and vectors, with discrete and with continuous actions.
OTHER_TESTBEDS = {"sac": "distracting", "dqn": "cartpole", "a2c": "pendulum", "imitation": "jumping"}
# Those that are published with replay, or must run under it as the same classes.
UNDER_REPLAY = "rad mixreg curl dbc mico pse l2 dropout recurrent drq svea soda secant pad dribo misa darl inda exda"
UNDER_REPLAY += " munchausen averaged_dqn discount_reg noisy_net bootstrapped sunrise count_bonus rnd smirl"


@pytest.mark.parametrize("name", ON_VECTORS_TOO)
def test_every_method_conforms_under_other_learners(name, monkeypatch):
    monkeypatch.setattr(methods.MethodChecks, "compiles", lambda self: None)  # which takes most of the time
    hosts = {*Learner.hosts_of(Method.named(name))}
    if name in UNDER_REPLAY.split():
        assert hosts >= {"sac", "dqn"}
        testbeds = {learner: env for learner, env in OTHER_TESTBEDS.items() if learner in hosts}
    else:
        testbeds = {"ppo": "pendulum"}
    for learner, env in testbeds.items():
        needs_levels = name in ("darl", "misa") and env in ("cartpole", "pendulum")
        report = zsgzoo.check(name, learner=learner, env="maze" if needs_levels else env)
        assert report, report.failures


@pytest.mark.parametrize("name", [*ENVIRONMENTS, "gym:CartPole-v1"])
def test_every_environment_conforms(name):
    if name in ("halfcheetah", "hopper"):
        extra("mujoco", "mujoco")
    assert zsgzoo.check(name)


class Sound(Method):
    weight: float = 1.0

    def loss(self, agent, batch, out):
        return {"small": self.weight * out["value"].square()}


class Crashes(Sound):
    def loss(self, agent, batch, out):
        return {"small": out["value"] + self.wieght}


class Detached(Sound):
    def loss(self, agent, batch, out):
        return super().loss(agent, batch, out.detach())


class ForgetsItsWeight(Sound):
    def loss(self, agent, batch, out):
        return super().loss(agent, batch, out) | {"unweighted": out["value"].abs()}


class CutsItselfShort(Sound):
    def loss(self, agent, batch, out):
        return super().loss(agent, batch, out) if self.weight else {}


class PlainDropout(Method):
    def policy(self, agent, network, obs):
        return network(obs * (self.rng.uniform(*obs.shape) > 0.5) if agent.call.noise else obs)


class CountsInPython(Sound):
    rollouts = 0

    def phase(self, learner, rollout):
        self.rollouts += 1

    def loss(self, agent, batch, out):
        return {"small": self.rollouts * self.weight * out["value"].square()}


class Scribbles(Sound):
    def phase(self, learner, rollout):
        rollout["obs"].mul_(1 + self.weight)


class LearnsInTests(Sound):
    def build(self, agent):
        self.seen = torch.zeros(())

    def view(self, obs, role):
        self.seen = self.seen + 1
        return obs


class Peeks(Sound):
    def build(self, agent):
        self.peeked = CartPole().splits(0)["test"].sample(4, self.rng)["length"]


class LeavesTheTrainingSet(Method):
    def choose(self, count):
        return self.setup.train.sample(count, self.rng).set("length", torch.full((count,), 0.9))


class HidesNegatives(Sound):
    def loss(self, agent, batch, out):
        return {"contrast": self.weight * (out["latent"] @ out["latent"].T).logsumexp(1)}


class HidesABatchLayer(Method):
    def layer(self, slot, module):
        norm = torch.nn.BatchNorm1d(slot.shape[0], track_running_stats=False)
        return Chain(module, norm) if (slot.name, slot.tower) == ("latent", "critic") else module


def outcome(cls, **keys):
    return zsgzoo.check(type("Tested", (cls,), {"name": "tested"}), **keys)


@pytest.mark.parametrize(
    ("cls", "check", "detail"),
    [
        (Crashes, "trains", "no attribute 'wieght'"),
        (Detached, "changes something", "detached"),
        (ForgetsItsWeight, "zero strength is the bare learner", "weights differ"),
        (CutsItselfShort, "zero strength is the bare learner", "loss/tested/small is left out"),
        (PlainDropout, "starts at ratio one", "self.rng.held()"),
        (CountsInPython, "restores its state", "resumed halfway"),
        (Scribbles, "leaves observations untouched", "phase hook"),
        (LearnsInTests, "evaluation changes nothing", "seen"),
        (Peeks, "sees no test context", "the split 'test'"),
        (LeavesTheTrainingSet, "sees no test context", "outside the training set"),
        (HidesNegatives, "micro batches agree", "'tested/contrast'"),
        (HidesABatchLayer, "micro batches agree", "couples_samples"),
    ],
)
def test_each_check_catches_a_method_broken_in_its_way(cls, check, detail, monkeypatch):
    monkeypatch.setattr(methods.MethodChecks, "compiles", lambda self: None)
    report = outcome(cls, env="cartpole")
    assert not report and [failure.check for failure in report.failures] == [check]
    assert detail in report.failures[0].detail


class Untraceable(Sound):
    def loss(self, agent, batch, out):
        return {"small": self.weight * (out["value"] - batch["return"].median().item()).square().mean()}


def test_a_method_that_cannot_compile_passes_and_is_told_why():
    report = outcome(Untraceable, env="cartpole")
    (compiles,) = (finding.detail for finding in report.findings if finding.check == "compiles")
    assert report and compiles.startswith("No.") and "test_conformance.py" in compiles


class WrongType(Lengths):
    def observe(self, state, context):
        return super().observe(state, context).double()


class Unseeded(Lengths):
    def observe(self, state, context):
        return super().observe(state, context) + torch.rand(2)


class Overlapping(Lengths):
    def splits(self, seed):
        return super().splits(seed) | {"test": Factors(seed=Integers(3, 7))}


class IgnoresAFactor(Lengths):
    def splits(self, seed):
        return {name: split.but(wind=Choice(1, 2)) for name, split in super().splits(seed).items()}


@pytest.mark.parametrize(
    ("cls", "check", "detail"),
    [
        (WrongType, "fits its spaces", "torch.float64"),
        (Unseeded, "is seeded", "different episodes"),
        (Overlapping, "splits are disjoint", "'train' and 'test'"),
        (IgnoresAFactor, "every factor changes something", "'wind'"),
    ],
)
def test_each_check_catches_an_environment_broken_in_its_way(cls, check, detail):
    (failure,) = outcome(cls).failures
    assert failure.check == check and detail in failure.detail


def test_the_command_checks_everything_in_a_file_and_its_status_tells(cli):
    Path("mine.py").write_text(
        "from zsgzoo import Method\nfrom zsgzoo.envs import CartPole\n"
        "class Idle(Method):\n    name = 'idle'\nclass Pole(CartPole):\n    name = 'pole'\n"
    )
    status, out, err = cli("check", "mine.py", "env=cartpole")
    assert status == 1 and "1 of 15 checks failed" in err and "idle on cartpole under ppo" in out and "is seeded" in out
    assert cli("check", "cartpole").status == 0
    assert cli("check", "drak").status == cli("check", "impoola", "env=cartpole").status == 2
