"""A trained policy as a `torch.export` program, which needs nothing but torch."""

import io
import json
from typing import Any

import torch
from torch import Tensor, nn

from zsgzoo.engine.rehearsal import rehearsal
from zsgzoo.envs import Environment
from zsgzoo.errors import UsageError
from zsgzoo.evaluation.controller import Controller
from zsgzoo.learners import Learner
from zsgzoo.learners.actor import Actor
from zsgzoo.rng import Rng

DESCRIPTION = "policy.json"
TRACED_BATCH, CHECKED_BATCH = 5, 3


class Program(nn.Module):
    """The agent is no submodule, so only the tensors that acting reads are written: no critic, and no buffers."""

    def __init__(self, controller: Controller, greedy: bool) -> None:
        super().__init__()
        self.controller, self.greedy = controller, greedy
        self.streams: list[Rng] = []
        """Those that methods draw from while acting. A program has no state, so torch's generator moves them."""

    def forward(self, observation: Any, *past: Tensor) -> Any:
        for stream in self.streams:
            stream.counter = torch.randint(2**31, ())
        fields = observation if self.controller.is_dict else {"obs": observation}
        if past:
            memory, reward, done = past
            return self.controller(fields, memory, reward, done, self.greedy)
        count = next(iter(fields.values())).shape[0]
        unread = torch.zeros(count)
        return self.controller(fields, unread, unread, unread, self.greedy)[0]

    def example(self, count: int) -> tuple[Any, ...]:
        controller, fields = self.controller, {}
        for key, field in controller.fields.items():
            part, shape = controller.parts[key], (count, *controller.parts[key].shape)
            whole = part.start + torch.randint(field.count or 256, shape)
            fields[key] = torch.randn(shape) if field.kind == "vector" else whole.to(field.zeros().dtype)
        past = torch.zeros(count, controller.memory_size), torch.rand(count), torch.zeros(count, dtype=torch.bool)
        return (fields if controller.is_dict else fields["obs"], *(past if controller.memory_size else ()))


def export_policy(learner: Learner, env: Environment, greedy: bool, adapts: bool = True) -> bytes:
    """The content of a .pt2 file."""
    for method in learner.methods.using("adaptation") if adapts else ():
        raise UsageError(
            f"{method.name} learns as it acts, which an exported file cannot: deploy it with zsgzoo.load, or add "
            "eval.adapt=false to export it without that."
        )
    program = Program(Controller(Actor(learner.agent, learner.methods, "evaluate"), env), greedy)
    with rehearsal(learner), torch.no_grad():
        torch.manual_seed(0)
        example = program.example(TRACED_BATCH)
        program.streams = _streams_drawn_from(learner, program, example)
        exported = _trace(learner, program, example)
        action = program(*example)[0] if program.controller.memory_size else program(*example)
        description = {
            "env": env.label,
            "steps": learner.steps_done,
            "weights_sha256": learner.agent.weights_sha256(),
            "actions": "greedy" if greedy else "sample",
            "observation": _describe(example[0]),
            "action": _describe(action),
            "memory_size": program.controller.memory_size,
        }
        content = io.BytesIO()
        torch.export.save(exported, content, extra_files={DESCRIPTION: json.dumps(description)})
        _refuse_unless_they_agree(program, torch.export.load(io.BytesIO(content.getvalue())).module())
    return content.getvalue()


def _streams_drawn_from(learner: Learner, program: Program, example: tuple[Any, ...]) -> list[Rng]:
    """Any other state that acting changes would be frozen in the file, and is refused."""
    before = {name: value.clone() for name, value in learner.state_dict().items()}
    program(*example)
    streams = []
    for name, value in learner.state_dict().items():
        if name not in before or value.shape != before[name].shape or not value.allclose(before[name], 0, 0, True):
            owner = learner.get_submodule(name.rpartition(".")[0])
            if not isinstance(owner, Rng):
                raise UsageError(
                    f"This policy cannot be exported, as acting changes '{name}' of its {type(owner).__name__}. "
                    "Keep such state in a layer's carry, or deploy it with zsgzoo.load."
                )
            streams.append(owner)
    return streams


def _trace(learner: Learner, program: Program, example: tuple[Any, ...]) -> torch.export.ExportedProgram:
    shapes, batch = torch.export.ShapesCollection(), torch.export.Dim.DYNAMIC
    for part in example:
        for tensor in part.values() if isinstance(part, dict) else [part]:
            shapes[tensor] = {0: batch}
    try:
        with rehearsal(learner):
            exported = torch.export.export(program, example, dynamic_shapes=shapes.dynamic_shapes(program, example))
    except Exception as error:
        cause = " ".join(str(error).splitlines()[:2])
        raise UsageError(
            f"This policy cannot be exported, as torch cannot trace it for any batch size ({type(error).__name__}: "
            f"{cause}). Keep NumPy, .item() and len() of a batch out of its methods' acting, or use zsgzoo.load."
        ) from error
    for name, tensor in exported.constants.items():  # torch warns of channels-last weights, and saves views whole
        exported.constants[name] = tensor.detach().clone(memory_format=torch.contiguous_format)
    return exported


def _refuse_unless_they_agree(program: Program, exported: nn.Module) -> None:
    """Tracing turns whatever Python computes into a constant, without a word."""
    observation, *past = program.example(CHECKED_BATCH)
    for step in range(2):
        results = []
        for each in (program, exported):
            torch.manual_seed(step)
            results.append(each(observation, *past))
        try:
            torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
        except AssertionError:
            raise UsageError(
                "This policy cannot be exported, as its traced form acts differently. A method probably keeps "
                "state or draws random numbers outside torch: change that, or deploy it with zsgzoo.load."
            ) from None
        if past:
            past[0] = results[0][1]


def _describe(value: Tensor | dict[str, Tensor]) -> dict[str, Any]:
    if isinstance(value, dict):
        return {key: _describe(part) for key, part in value.items()}
    return {"shape": list(value.shape[1:]), "dtype": str(value.dtype).removeprefix("torch.")}
