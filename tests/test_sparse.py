"""`net.sparse` computes what the plain layers do."""

import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close
from zsgzoo.methods import Dropout, RandConv

from zsgzoo import Agent, Discrete, Field, Rng, Spec
from zsgzoo.agent import Net, sparse
from zsgzoo.agent.encoders import same_padding
from zsgzoo.agent.patches import Window, layout_of
from zsgzoo.composition import Composition
from zsgzoo.contexts import Factors
from zsgzoo.method import Setup


def sprites(height, width, channels):
    """Blank images with a few blobs, some on an edge, and one image twice."""
    images, rng = torch.zeros(7, height, width, channels, dtype=torch.uint8), Rng(0, "test")
    for image, (y, x) in zip(images, [(0, 0), (3, 4), (11, 12), (height - 2, width - 3), (11, 0)], strict=False):
        image[y : y + 5, x : x + 4] = rng.integers(256, channels)
    images[5] = images[1]
    return images


def results(images, methods, fields=None, **net):
    spec = Spec(fields or Field("image", tuple(images.shape[1:])), Discrete((3,)))
    composition = Composition(methods(), "ppo", Setup(spec, Factors(), 1, 1, 1, 1, None), 0)
    agent = Agent(spec, Net(width=0.25, latent=16, **net), 0, composition.fill)
    for index, parameter in enumerate(agent.parameters()):
        parameter.data += 0.05 * Rng(index, "test").normal(*parameter.shape)  # or padding would look like a blank
    out = agent(images, noise=True, role="update")
    loss = (out["logits"] * Rng(1, "test").normal(7, 3)).sum() + out["features"].square().mean() + out["value"].sum()
    return dict(out.items()), torch.autograd.grad(loss, list(agent.parameters()))


CASES = {
    "the paper's": ((60, 60, 2), lambda: [RandConv(kernel=2, skip=0)], {"encoder": "padded_nature", "init": "glorot"}),
    "odd sides": ((37, 41, 3), lambda: [RandConv(skip=0)], {"encoder": "padded_nature", "centre": True}),
    "unpadded": ((45, 38, 1), list, {"encoder": "nature", "activation": "tanh"}),
    "masked copies": ((20, 20, 3), lambda: [Dropout(where="latent", redraw="sample")], {"encoder": "small_cnn"}),
}


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_are_the_plain_networks(case, monkeypatch):
    (shape, methods, net), layouts = CASES[case], []
    monkeypatch.setattr(sparse, "layout_of", lambda *args: layouts.append(args) or layout_of(*args))
    plain, fast = (results(sprites(*shape), methods, sparse=is_on, **net) for is_on in (False, True))
    assert len(layouts) == 1
    assert_close(fast, plain, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("methods", "encoder"), [(list, "impala"), (lambda: [Dropout(redraw="sample")], "small_cnn")])
def test_other_layers_and_fields_run_plainly(methods, encoder):
    obs = TensorDict(view=sprites(16, 16, 3), speed=torch.ones(7, 2), batch_size=[7])
    fields = {"view": Field("image", (16, 16, 3)), "speed": Field("vector", (2,))}
    plain, fast = (results(obs, methods, fields, sparse=is_on, encoder=encoder) for is_on in (False, True))
    assert_close(fast, plain, rtol=1e-4, atol=1e-4)


def test_only_distinct_patches_are_kept():
    images = torch.zeros(3, 8, 8, 1, dtype=torch.uint8)
    images[1, 0, 0] = images[1, 4, 4] = images[2, 0, 1] = 128
    layout = layout_of(images[[0, 1, 2, 1]], (Window(4, 4, (0, 0, 0, 0)),))
    assert (len(layout.pixels), layout.shape) == (3, (3, 2, 2))


def test_same_padding_is_tensorflows():
    sizes = ((60, 8, 4), (15, 4, 2), (8, 3, 1))
    padded = [same_padding(side, side, kernel=kernel, stride=stride).padding[:2] for side, kernel, stride in sizes]
    assert padded == [(2, 2), (1, 2), (1, 1)]
