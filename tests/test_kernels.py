"""The Triton kernels against their torch forms: in Triton's interpreter, and on a GPU where there is one."""

import importlib
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from helpers import extra, training
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from zsgzoo import UsageError, as_float, discounted_diagonal_sum, discounted_sum, shifted
from zsgzoo.engine.kernels import fuse, verification, verify
from zsgzoo.engine.kernels.frames import READ_FRAMES
from zsgzoo.engine.kernels.scans import BLOCK, DIAGONAL_SCAN, LINEAR_SCAN
from zsgzoo.engine.kernels.verification import KERNELS
from zsgzoo.engine.rehearsal import rehearsal

triton = extra("triton", "triton")
programs = importlib.import_module("zsgzoo.engine.kernels.programs")

aten, T = torch.ops.aten, torch.tensor
ALL_PASS = {"linear_scan": "triton", "diagonal_scan": "triton", "read_frames": "triton"}
each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)


@pytest.fixture(autouse=True)
def unverified(monkeypatch):
    torch.manual_seed(0)
    for kernel in KERNELS:
        monkeypatch.setattr(kernel, "verdicts", {})


@pytest.fixture
def interpreter():
    """Triton reads the variable as a program is defined, so the programs are defined anew, and again afterwards."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")
        importlib.reload(programs)
        yield
    importlib.reload(programs)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """A device on which the operators are in use. They are not verified first, so that a fault shows in detail."""
    if request.param == "cpu":
        request.getfixturevalue("interpreter")
    for kernel in KERNELS:
        kernel.verdicts[torch.empty(0, device=request.param).device] = "triton"
    return request.param


def on(device, args):
    return tuple(x.to(device) if isinstance(x, torch.Tensor) else x for x in args)


def examples(kernel, device="cpu"):
    return [on(device, args) for args in kernel.examples(torch.Generator().manual_seed(1))]


def pixels(*shape, device="cpu"):
    return torch.randint(256, shape, dtype=torch.uint8).to(device)


def calls(module, target):
    return [node for node in module.graph.nodes if node.target is target]


def agree(kernel, device, *args):
    tolerance = {"rtol": 1e-12, "atol": 1e-12} if args[0].dtype == torch.float64 else {}
    assert_close(kernel.operator(*on(device, args)).cpu(), kernel.torch_form(*args), **tolerance)


def test_results_worked_by_hand(device):
    values, decay = on(device, (T([1.0, 2, 4, 8]), T([0.5, 0.5, 0, 0.5])))
    assert discounted_sum(values, decay).tolist() == [1, 2.5, 4, 10]
    assert discounted_sum(values, decay, reverse=True).tolist() == [3, 4, 4, 8]
    costs = T([[0.0, 1, 0], [1, 0, 1]], device=device)
    assert discounted_diagonal_sum(costs, 0.5).tolist() == [[0.5, 2, 1], [1.5, 1, 2]]
    image = torch.arange(6, dtype=torch.uint8, device=device).view(1, 1, 2, 3, 1)
    assert shifted(image, T([[1, -1]], device=device)).flatten().tolist() == [3, 3, 4, 3, 3, 4]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("length", "dtype"),
    [(1, torch.float32), (7, torch.float64), (BLOCK, torch.float32), (2 * BLOCK + 3, torch.float64)],
)
def test_the_scan_stops_at_episode_ends_and_carries_between_blocks(device, length, dtype, reverse):
    decay = torch.full((2, length), 0.99, dtype=dtype)
    decay[1, :: BLOCK // 2] = decay[1, -1] = 0
    agree(LINEAR_SCAN, device, torch.randn(length, 2, dtype=dtype).T, decay, reverse)


@pytest.mark.parametrize("shape", [(), (1,), (5,), (3, 1), (3, 5)])
def test_the_decay_broadcasts_in_both_forms(device, shape):
    values, decay = torch.randn(2, 3, 5), torch.rand(shape)
    expected = LINEAR_SCAN.torch_form(values, decay.expand_as(values), False)
    assert_close(discounted_sum(*on(device, (values, decay))).cpu(), expected)
    LINEAR_SCAN.verdicts.clear()
    assert_close(discounted_sum(values, decay), expected)


@pytest.mark.parametrize("shape", [(1, 1), (2, 1, 9), (9, 1), (2, 3, 5, 7), (BLOCK - 1, 6)])
@pytest.mark.parametrize(("gamma", "dtype"), [(0.0, torch.float32), (0.99, torch.float64)])
def test_the_diagonal_scan_clamps_at_both_edges(device, shape, gamma, dtype):
    agree(DIAGONAL_SCAN, device, torch.rand(shape, dtype=dtype), gamma)


@pytest.mark.parametrize("shape", [(4, 1, 1, 1, 1), (4, 2, 5, 7, 3), (4, 1, 19, 11, 6)])
@pytest.mark.parametrize("scale", [False, True])
def test_frames_are_gathered_shifted_and_scaled(device, shape, scale):
    index, offsets = T([3, -4, 3, -1]), T([[0, 0], [-2, 1], [100, -100], [1, 3]])
    for parts in [(index, offsets), (index.int(), None), (None, offsets), (index, offsets[1:3])]:
        agree(READ_FRAMES, device, pixels(*shape), *parts, scale)
    agree(READ_FRAMES, device, torch.rand(shape).transpose(2, 3), index, offsets, scale)


def test_offsets_that_do_not_fit_are_refused():
    for offsets in (T([[1, 1]]), torch.zeros(2, 2)):
        with pytest.raises(UsageError, match=r"integer offsets of shape \[2, 2\]"):
            shifted(pixels(2, 1, 3, 3, 1), offsets)


@each_kernel
def test_the_operator_is_well_registered(device, kernel):
    checks = "test_schema", "test_faketensor", "test_aot_dispatch_static"
    torch.library.opcheck(kernel.operator, examples(kernel, device)[0], test_utils=checks)


STACKED = {
    "both": (LINEAR_SCAN, (0, 0, None), lambda: (torch.randn(2, 2, 3, 5), torch.rand(2, 3, 5), True)),
    "values": (LINEAR_SCAN, (2, None, None), lambda: (torch.randn(3, 5, 2), torch.rand(5), False)),
    "decay": (LINEAR_SCAN, (None, 1, None), lambda: (torch.randn(2, 5), torch.rand(5, 2), False)),
    "costs": (DIAGONAL_SCAN, (2, None), lambda: (torch.rand(3, 4, 2), 0.5)),
    "everything": (
        READ_FRAMES,
        (0, 1, 0, None),
        lambda: (pixels(2, 3, 2, 4, 5, 1), T([[2, -1], [-3, 1]]), torch.randint(-2, 3, (2, 2, 2)), True),
    ),
    "images": (READ_FRAMES, (1, None, None, None), lambda: (pixels(3, 2, 1, 4, 5, 1), T([2, 0]), T([[1, -1]]), True)),
    "index": (READ_FRAMES, (None, 0, None, None), lambda: (pixels(3, 1, 4, 5, 1), T([[2, 0], [-1, 1]]), None, True)),
    "offsets": (
        READ_FRAMES,
        (None, None, 0, None),
        lambda: (pixels(1, 2, 4, 5, 1), None, T([[[1, 0]], [[0, 2]]]), False),
    ),
}


@pytest.mark.parametrize("stacked", STACKED)
def test_a_stack_takes_one_call_and_gives_each_member_its_own_result(device, stacked):
    kernel, axes, make = STACKED[stacked]
    args = make()
    members = [[x if axis is None else x.select(axis, n) for x, axis in zip(args, axes, strict=True)] for n in (0, 1)]
    module = make_fx(torch.vmap(kernel.operator, axes))(*on(device, args))
    assert len(calls(module, kernel.operator)) == 1
    assert_close(module(*on(device, args)).cpu(), torch.stack([kernel.torch_form(*each) for each in members]))


@pytest.mark.parametrize("architecture", [80, 90])
@each_kernel
def test_it_compiles_to_machine_code(kernel, architecture, monkeypatch, tmp_path):
    """The real launches, with a driver that only names a GPU. Sizes of 1 are compiled apart, as constants."""
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    driver = SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=int)
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    program, binaries = triton.jit(getattr(programs, kernel.name).fn), []

    def compile_only(grid, *args):
        binaries.append(program.warmup(*args, grid=grid))

    monkeypatch.setattr(kernel, "program", lambda *grid: partial(compile_only, grid))
    every = examples(kernel)
    ones = [x[(slice(1),) * x.ndim] if getattr(x, "ndim", 0) == every[0][0].ndim else x for x in every[0]]
    for args in (*every, ones):
        kernel.operator(*args)
    assert len(binaries) == len(every) + 1
    assert all(f".target sm_{architecture}" in each.asm["ptx"] and each.asm["cubin"] for each in binaries)


def uses_operator(kernel, *args):
    return bool(calls(make_fx(lambda *given: kernel(*given))(*args), kernel.operator))


def test_an_operator_is_used_only_once_verified_and_never_for_gradients(device, caplog):
    values, decay = torch.randn(2, 5, device=device)
    for kernel in KERNELS:
        kernel.verdicts.clear()
    assert not uses_operator(LINEAR_SCAN, values, decay, False)
    generator = torch.get_rng_state()
    assert verify(device) == ALL_PASS
    assert torch.equal(generator, torch.get_rng_state()) and not caplog.records
    assert uses_operator(LINEAR_SCAN, values, decay, False)
    assert not uses_operator(LINEAR_SCAN, values.long(), decay.long(), False)
    assert not uses_operator(LINEAR_SCAN, values[:0], decay[:0], False)
    discounted_sum(values, decay.requires_grad_()).sum().backward()
    assert decay.grad.any()


def test_wrong_kernels_are_refused_with_one_warning(interpreter, monkeypatch, caplog):
    def forgets_to_reverse(result, values, decay, reverse):
        result.copy_(LINEAR_SCAN.torch_form(values, decay, False))

    monkeypatch.setattr(LINEAR_SCAN, "launch", forgets_to_reverse)
    monkeypatch.setattr(DIAGONAL_SCAN, "launch", lambda *args: 1 / 0)
    expected = {
        "linear_scan": "torch: it disagrees with its torch form",
        "diagonal_scan": "torch: it raised ZeroDivisionError: division by zero",
        "read_frames": "triton",
    }
    assert verify("cpu") == verify("cpu") == expected
    assert len(caplog.records) == 1 and "linear_scan" in caplog.text and "diagonal_scan" in caplog.text
    assert discounted_sum(T([1.0, 2]), T([1.0, 1]), reverse=True).tolist() == [3, 2]


def test_without_triton_torch_stands_in_silently(monkeypatch, caplog):
    monkeypatch.setattr(verification, "find_spec", lambda name: None)
    assert set(verify("cpu").values()) == {"torch: Triton is not installed"} and not caplog.records


def links(module):
    """What each call of the operator does."""
    names = "index", "shift", "scale"
    found = calls(module, READ_FRAMES.operator)
    return sorted("+".join(name for name, x in zip(names, node.args[1:], strict=True) if x) for node in found)


def regrouped(store, index, offsets):
    return as_float(shifted(store[index].view(2, 2, 5, 7, 3), offsets[:2]))


def shift_kept(store, index, offsets):
    moved = shifted(store[index], offsets)
    return as_float(moved), moved + 1


def store_overwritten(store, index, offsets):
    frames = store[index]
    store.unbind()[3].zero_()
    return as_float(frames)


def frames_overwritten(store, index, offsets):
    frames = store[index]
    frames[0] = 0
    return as_float(shifted(frames, offsets))


def floats_viewed(store, index, offsets):
    floats = store[index].float()
    view = floats[0]
    return floats.div_(255), view


CHAINS = [
    (lambda store, index, offsets: as_float(shifted(store[index], offsets)), ["index+shift+scale"]),
    (lambda store, index, offsets: shifted(store[index], offsets).flip(2), ["index+shift"]),
    (lambda store, index, offsets: as_float(shifted(store[:4], offsets)), ["shift+scale"]),
    (lambda store, index, offsets: store[index.view(2, 2).T[0]].flatten(0, 1).float() / 255, ["index+scale"]),
    (lambda store, index, offsets: store[index.view(2, 2)].float() / 255, ["index+scale"]),
    (regrouped, ["index+shift+scale"]),
    (shift_kept, ["index+shift", "index+shift+scale"]),
    (lambda store, index, offsets: as_float(shifted(store[index].transpose(2, 3), offsets)), ["shift"]),
    (lambda store, index, offsets: store[index].float() / 256, []),
    (lambda store, index, offsets: store[index].double() / 255, []),
    (lambda store, index, offsets: as_float(store[:, index * 0]), []),
    (lambda store, index, offsets: as_float(store), []),
    (store_overwritten, []),
    (frames_overwritten, ["shift+scale"]),
    (floats_viewed, []),
]


@pytest.mark.parametrize(("function", "expected"), CHAINS)
def test_a_chain_is_fused_as_far_as_is_valid(device, function, expected):
    store, *rest = on(device, (pixels(6, 1, 5, 7, 3), T([3, 0, -1, 3]), torch.randint(-3, 4, (4, 2))))
    module = make_fx(function)(store.clone(), *rest)
    fuse(module)
    module.graph.lint()
    assert links(module) == expected
    assert_close(module(store.clone(), *rest), function(store.clone(), *rest))


def test_a_graph_on_an_unverified_device_is_left_alone():
    READ_FRAMES.verdicts[torch.device("cuda:0")] = "triton"
    module = make_fx(regrouped)(pixels(6, 1, 5, 7, 3), T([3, 0, 1, 3]), torch.ones(2, 2).long())
    code = module.code
    fuse(module)
    assert module.code == code and "zsgzoo" not in code


def test_a_fused_graph_stacks_and_compiles(device):
    def step(store, index, offsets, decay):
        return discounted_sum(regrouped(store, index, offsets).mean((1, 2, 3)), decay, reverse=True)

    stacks = pixels(2, 6, 1, 5, 7, 3), torch.randint(6, (2, 4)), torch.randint(-3, 4, (2, 2, 2)), torch.rand(2, 3)
    stacks = on(device, stacks)
    members = list(zip(*stacks, strict=True))
    module = make_fx(step)(*members[0])
    fuse(module)
    stacked = make_fx(torch.vmap(make_fx(torch.func.functionalize(module))(*members[0])))(*stacks)
    assert links(stacked) == ["index+shift+scale"]
    compiled = torch.compile(stacked, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")
    assert_close(compiled(*stacks), torch.stack([step(*each) for each in members]))


@pytest.mark.cuda
@each_kernel
def test_a_cuda_graph_replays_it_on_new_data(kernel):
    assert verify("cuda") == ALL_PASS
    args, graph = examples(kernel, "cuda")[0], torch.cuda.CUDAGraph()
    kernel(*args)
    with torch.cuda.graph(graph):
        result = kernel(*args)
    args[0].copy_(args[0].flip(-1))
    graph.replay()
    assert_close(result, kernel.torch_form(*args))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"method": "drac"}, ["index+scale", "index+shift+scale"]),
        ({"method": "rad", "rad.when": "update"}, ["index+shift+scale"]),
    ],
    ids=["drac", "rad"],
)
def test_a_real_update_reads_its_frames_in_one_pass(device, keys, expected):
    with training("maze", device=device, **keys, **{"maze.train_levels": 4, "ppo.envs": 2}).started() as learner:
        trainer, sequences = learner.trainers["update_"], learner.gather().reshape(-1, 1)
        indices = trainer.order(len(sequences))[0]

        def gradients(obs, indices):
            with rehearsal(learner):
                return trainer.gradients(trainer.minibatch(indices, sequences.copy().set("obs", obs)))

        module = make_fx(gradients)(sequences["obs"], indices)
        fuse(module)
        assert links(module) == expected
        gathers = module.graph.find_nodes(op="call_function", target=aten.index_select.default)
        assert gathers and all(node.meta["val"].ndim < 5 for node in gathers)
        found = module(sequences["obs"], indices)
        READ_FRAMES.verdicts.clear()
        exact = {"rtol": 0, "atol": 0} if device == "cpu" else {"rtol": 1e-2, "atol": 1e-3}
        assert_close(found, gradients(sequences["obs"], indices), **exact)
