import math
import random
from itertools import combinations

import pytest
import torch
from composition_matrix import NO_LEARNER, built_in, refusal
from helpers import procgen_extra, trained, training, weights
from tasks import Aim
from zsgzoo.methods import DrAC

from zsgzoo import Method, UsageError
from zsgzoo.composition import claims_of


def test_the_order_of_names_changes_nothing():
    assert weights("maze", method="drac+plr+l2") == weights("maze", method="l2+plr+drac") != weights("maze")


@pytest.mark.parametrize("env", ["maze", Aim])
@pytest.mark.parametrize("method", ["drac", "l2"])
def test_zero_weight_gives_plain_ppos_weights(env, method):
    assert weights(env, method=method, **{method: {"weight": 0}}) == weights(env) != weights(env, method=method)


def test_hooks_run_by_stage_and_then_by_name():
    class Zebra(Method):
        name, stage = "zebra", "early"

    class Ant(Method):
        name, stage = "ant", "late"

    order = [method.name for method in training(method=[Ant, "l2", "drac", Zebra]).learner.methods]
    assert order == ["zebra", "drac", "l2", "ant"]


def test_a_subclass_keeps_its_parents_options_and_needs_its_own_name():
    class Stronger(DrAC):
        name = "stronger"
        weight = 0.5

    class Nameless(DrAC):
        pass

    assert weights(method="stronger", stronger={"weight": 0}) == weights()
    assert Stronger().weight == 0.5
    with pytest.raises(UsageError, match=r"stronger\.weight=-1 is not valid"):
        Stronger(weight=-1)
    with pytest.raises(UsageError, match="Nameless needs a name of its own"):
        training(method=Nameless)


@pytest.mark.parametrize("taken", ["drac", "maze", "ppo", "seed", "Bad-Name"])
def test_a_name_that_is_taken_or_malformed_is_refused(taken):
    with pytest.raises(UsageError, match=f"named '{taken}'"):
        type("Newcomer", (Method,), {"name": taken})


@pytest.mark.parametrize(
    ("declarations", "message"),
    [
        ({"needs": {"pixels"}}, "picky needs image observations"),
        ({"needs": {"continuous_actions"}}, "picky needs continuous actions"),
        ({"needs": {"pixel"}}, "Did you mean 'pixels'"),
        ({"claims": {"sampler"}}, "picky and plr cannot be combined, as each decides the sampler"),
        ({"learners": {"sac"}}, "picky does not work with ppo"),
    ],
)
def test_what_cannot_work_is_refused_from_declarations(declarations, message):
    with pytest.raises(UsageError, match=message):
        training(method=[type("Picky", (Method,), {"name": "picky", **declarations}), "plr"])


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda out: {"wide": out["logits"]}, r"'wide' of careless has shape \[32, 2\]"),
        (lambda out: {"plain": 1.0}, "is a float"),
        (lambda out: out["value"], "must return a dict"),
        (lambda out: {"q": out["q"]}, "careless.*q.*features"),
    ],
)
def test_a_malformed_loss_is_explained(loss, message):
    careless = type("Careless", (Method,), {"name": "careless", "loss": lambda self, agent, batch, out: loss(out)})
    with pytest.raises(UsageError, match=message):
        trained(method=careless)


def test_a_method_can_replace_a_term_and_log_a_metric():
    class NoEntropy(Method):
        name = "no_entropy"
        replaces = {"entropy"}

        def loss(self, agent, batch, out):
            self.log("samples", len(batch))
            return {"entropy": 0 * out["value"]}

    run = trained(method=NoEntropy)
    assert run.learner.agent.weights_sha256() == weights(ppo={"entropy": 0})
    assert run.metrics["no_entropy/samples"] == 32


PAIRS = list(combinations(built_in(), 2))
EVERY_FAMILY = ["drac+ibac_sni+dbc+plr+daac+recurrent", "mixreg+l2+pse+plr+ppg"]


def test_only_methods_of_one_family_claim_the_same_but_for_two_claims():
    claims = {name: claims_of(Method.named(name)) for name in built_in()}
    clashes = [(first, second) for first, second in PAIRS if claims[first] & claims[second]]
    assert ("daac", "ppg") in clashes
    assert all(
        built_in()[a] == built_in()[b] or claims[a] & claims[b] <= {"memory", "tested weights"} for a, b in clashes
    )


@pytest.mark.parametrize("pair", random.Random(0).sample(PAIRS, 40), ids="+".join)
def test_a_seeded_sample_of_pairs_trains_or_is_refused_with_its_claim(pair):
    shared = claims_of(Method.named(pair[0])) & claims_of(Method.named(pair[1]))
    reason = refusal(pair)
    if reason != NO_LEARNER and "needs one network" not in (reason or ""):
        assert f"each decides the {min(shared)}" in reason if shared else reason is None
    on_vectors = refusal(pair, "cartpole")
    assert on_vectors == reason or "needs image" in on_vectors or "needs a factor" in on_vectors


@pytest.mark.parametrize("methods", EVERY_FAMILY)
def test_all_families_compose_in_any_order_whole_or_in_micro_batches(methods):
    keys = {"ppo.envs": 16, "steps": 256} | ({"ppg": {"epochs": 1, "minibatches": 1}} if "ppg" in methods else {})
    whole = trained("maze", method=methods, **keys)
    assert whole.learner.agent.weights_sha256() == weights("maze", method=methods.split("+")[::-1], **keys)
    split = trained("maze", method=methods, micro_batch=16, **keys)
    torch.testing.assert_close(list(split.learner.parameters()), list(whole.learner.parameters()), atol=2e-3, rtol=0)


@pytest.mark.parametrize("methods", EVERY_FAMILY)
def test_all_families_compose_on_procgen(methods):
    procgen_extra()
    keys = {"ppo.envs": 4, "steps": 64} | ({"ppg.epochs": 1} if "ppg" in methods else {"daac.value_epochs": 1})
    assert all(map(math.isfinite, trained("procgen:coinrun", method=methods, **keys).metrics.values()))


def test_the_next_observation_is_viewed_as_the_one_acted_on_is():
    with training("maze", method="rad+mico", rad={"augmentation": "shift+cutout"}).started() as learner:
        rollout = learner.gather()
    goes_on = ~rollout["done"][:, :-1]
    assert torch.equal(rollout["next_obs"][:, :-1][goes_on], rollout["obs"][:, 1:][goes_on])


def test_values_under_batch_statistics_come_from_the_batch_that_acted():
    with training("maze", method="batch_norm+daac").started() as learner:
        rollout = learner.gather()
        torch.testing.assert_close(rollout["value"][:, 3], learner.agent(rollout["obs"][:, 3], role="act")["value"])


def test_rad_holds_a_draw_of_kornias_for_a_rollout():
    with training("maze", method="rad", rad={"augmentation": {"RandomErasing": {"p": 1}}}).started() as learner:
        erased = (learner.gather()["obs"] == 0).all(-1)
    assert erased.all(1).flatten(1).any(1).all() and not erased.all(1).all(0).any()
