"""Recurrent memory."""

from typing import Literal

import torch
from torch import Tensor, nn

from zsgzoo import Call, Chain, Layer, Method, Slot, dense, option


def gru_step(inputs: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
    """The next state, from the input's and the state's linear maps. The gates are in torch's order."""
    size = state.shape[-1]
    reset, update = (inputs[:, : 2 * size] + recurrent[:, : 2 * size]).sigmoid().chunk(2, -1)
    return torch.lerp((inputs[:, 2 * size :] + reset * recurrent[:, 2 * size :]).tanh(), state, update)


def lstm_step(inputs: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
    """The same for an LSTM, whose state is its output followed by its cell."""
    write, keep, candidate, read = (inputs + recurrent).chunk(4, -1)
    cell = keep.sigmoid() * state.chunk(2, -1)[1] + write.sigmoid() * candidate.tanh()
    return torch.cat([read.sigmoid() * cell.tanh(), cell], -1)


class Memory(Layer):
    """Replays each sequence from the state that was stored at its start, forgetting where a trial begins."""

    def __init__(self, key: str, inputs: int, size: int, cell: Literal["gru", "lstm"]) -> None:
        super().__init__()
        self.key, self.size, self.is_lstm = key, size, cell == "lstm"
        gates = 4 if self.is_lstm else 3
        self.from_input, self.from_state = (dense(inputs, gates * size, gain=1.0), dense(size, gates * size, gain=1.0))

    def carry(self) -> dict[str, int]:
        return {self.key: self.size * (2 if self.is_lstm else 1)}

    def forward(self, x: Tensor, call: Call) -> Tensor:
        step, by_sequence = lstm_step if self.is_lstm else gru_step, (-1, call.sequence)
        state = call.carry[self.key].unflatten(0, by_sequence)[:, 0]
        goes_on = (~call.carry["first"]).to(x.dtype)[:, None].unflatten(0, by_sequence)
        states = []
        for inputs, kept in zip(self.from_input(x).unflatten(0, by_sequence).unbind(1), goes_on.unbind(1), strict=True):
            state = state * kept
            state = step(inputs, self.from_state(state[:, : self.size]), state)
            states.append(state)
        call.outputs[self.key] = torch.stack(states, 1).flatten(0, 1)
        return call.outputs[self.key][:, : self.size]


class Recurrent(Method):
    """Give the agent a memory, so that it can infer the context from what it has seen in the episode.

    A recurrent cell sits between the latent and the heads of each tower. Updates replay sequences of
    `ppo.sequence` or `a2c.sequence` steps from the memory that was stored while acting.

    Equation: h_t = cell(φ(s_t), h_(t-1)), with h = 0 at an episode's start; the heads read h_t.

    Source: the RC agents of Packer et al. 2018, arXiv:1810.12282.

    Departures: by default the cell is a GRU as wide as the latent, where the paper has an LSTM of 256.

    Metrics: none of its own.
    """

    name = "recurrent"
    needs = {"sequences"}
    claims = {"memory"}
    cell: Literal["gru", "lstm"] = option("gru", "The recurrent cell")
    size: int | None = option(None, "Width of the memory; by default the latent's", ge=1)

    def layer(self, slot: Slot, module: nn.Module) -> nn.Module:
        if slot.name != "memory":
            return module
        return Chain(module, self.memory(slot, slot.shape[0]))

    def memory(self, slot: Slot, inputs: int) -> Memory:
        return Memory(f"{slot.tower}_memory", inputs, self.size or slot.shape[0], self.cell)
