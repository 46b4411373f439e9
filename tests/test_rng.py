import pytest
import torch
from scipy import stats

from zsgzoo import Rng, pick
from zsgzoo.rng import drawing_rows, seeded


def test_draws_depend_on_seed_stream_and_counter_alone():
    first, again = Rng(3, "a"), Rng(3, "a")
    draws = [first.words(64), first.words(64), Rng(4, "a").words(64), Rng(3, "b").words(64)]
    assert torch.equal(draws[0], again.words(64))
    assert len(torch.cat(draws).unique()) == 4 * 64


@pytest.mark.parametrize("seed", range(3))
def test_distributions(seed):
    rng = Rng(seed, "test")
    assert stats.kstest(rng.uniform(50_000), "uniform").pvalue > 1e-3
    assert stats.kstest(rng.normal(50_000), "norm").pvalue > 1e-3
    assert stats.chisquare(rng.integers(7, 50_000).bincount()).pvalue > 1e-3
    assert stats.chisquare(rng.permutation(20_000, 5)[:, 0].bincount()).pvalue > 1e-3


def test_neighbouring_seeds_counters_and_positions_are_uncorrelated():
    rng = Rng(0, "test")
    first = rng.normal(40_001)
    others = [first[1:], rng.normal(40_000), Rng(1, "test").normal(40_000)]
    assert torch.corrcoef(torch.stack([first[:-1], *others]))[0, 1:].abs().max() < 0.02


def test_part_of_a_batch_draws_what_it_would_in_the_whole():
    whole, shared = Rng(0, "a").uniform(12, 3), Rng(0, "a").uniform(1, 3)
    with drawing_rows(4, 2):
        assert torch.equal(Rng(0, "a").uniform(2, 3), whole[4:6])
        assert torch.equal(Rng(0, "a").uniform(4, 3), whole[8:12])  # two sequences of two steps
        assert torch.equal(Rng(0, "a").uniform(1, 3), shared)


def test_pick_follows_the_probabilities_and_never_takes_an_impossible_index():
    picked = pick(torch.tensor([0.0, 0.25, 0.0, 0.75, 0.0]), Rng(0, "a").uniform(40_000))
    assert (picked.bincount(minlength=5) / 40_000).tolist() == pytest.approx([0, 0.25, 0, 0.75, 0], abs=0.01)
    assert set(picked.tolist()) == {1, 3}


def test_seeded_puts_the_global_generator_back():
    before = torch.get_rng_state()
    with seeded(0, "a"):
        first = torch.rand(3)
    with seeded(0, "a"):
        assert torch.equal(first, torch.rand(3))
    assert torch.equal(before, torch.get_rng_state())


def test_several_draws_at_once_are_those_made_in_turn():
    together, in_turn = Rng(3, "test"), Rng(3, "test")
    assert torch.equal(together.uniform_draws(4, 5, 2), torch.stack([in_turn.uniform(5, 2) for _ in range(4)]))
    assert torch.equal(together.uniform(3), in_turn.uniform(3))
