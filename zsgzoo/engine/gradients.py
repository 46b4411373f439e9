"""Gradients of named loss terms, in cache-sized micro-batches where that provably changes nothing."""

from collections.abc import Callable, Iterator, Sequence

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.agent.layers import circumstances
from zsgzoo.engine.plan import Plan
from zsgzoo.engine.rehearsal import buffer_places, rehearsal
from zsgzoo.rng import Rng, drawing_rows

Terms = dict[str, Tensor]


class Gradients:
    """Differentiates the sum of `losses(batch)`, each term averaged, over batches of whole sequences.

    The terms of `whole_losses(batch)` are added, and never see a part of a batch.
    """

    def __init__(
        self,
        name: str,
        losses: Callable[[TensorDict], Terms],
        whole_losses: Callable[[TensorDict], Terms],
        parameters: Sequence[nn.Parameter],
        root: nn.Module,
        plan: Plan,
        sequence: int = 1,
    ) -> None:
        self.name, self.losses, self.parameters, self.root, self.plan = name, losses, parameters, root, plan
        self.whole_losses, self.sequence = whole_losses, sequence
        # Two sequences at least, or a draw that the batch shares would look like a draw per sequence.
        self.sequences_per_part = max(2, plan.micro_batch // sequence) if plan.micro_batch else None
        self._proven = False
        self._streams = [module for module in root.modules() if isinstance(module, Rng)]

    def __call__(self, batch: TensorDict) -> tuple[Terms, list[Tensor]]:
        """Each term's value, and the gradient of their sum for each parameter."""
        parts = self._count_parts(batch)
        if parts > 1 and not self._proven and (reason := self._objection_to_splitting(batch)):
            self.plan.note(f"{self.name} gradients", "on whole minibatches", reason)
            self.sequences_per_part, parts = None, 1
        values: Terms = {}
        total: list[Tensor] = []
        for terms in self._terms_by_part(batch, parts):
            gradients = self._differentiate(torch.stack(list(terms.values())).sum())
            total = list(torch._foreach_add(total, gradients)) if total else gradients
            for name, term in terms.items():
                values[name] = values[name] + term.detach() if name in values else term.detach()
        return values, total

    def by_term(self, batch: TensorDict, parts: int | None = None) -> Terms:
        """For each term, its value followed by its whole gradient. No state changes."""
        found: Terms = {}
        with rehearsal(self.root):
            for terms in self._terms_by_part(batch, parts or self._count_parts(batch)):
                for name, term in terms.items():
                    gradients = self._differentiate(term, retain_graph=True)
                    flat = torch.cat([x.detach().reshape(-1) for x in (term, *gradients)])
                    found[name] = found.get(name, 0) + flat
        return found

    def terms_changed_by_splitting(self, batch: TensorDict) -> list[str]:
        """The terms whose value or gradient differs when `batch` is taken in two parts."""
        with circumstances(is_narrow=False):  # whose rounding would hide a small dependence
            whole, split = self.by_term(batch, 1), self.by_term(batch, 2)
        # A term that is still zero, like one that warms up, has not shown what it depends on.
        self._proven = all(flat.any() for flat in whole.values())
        return [name for name in whole if (whole[name] - split[name]).norm() > 1e-4 * whole[name].norm()]

    def _objection_to_splitting(self, batch: TensorDict) -> str | None:
        sample = batch[: min(len(batch), max(4, 32 // self.sequence) * self.sequence)]
        if changed := self.terms_changed_by_splitting(sample):
            return f"the term '{changed[0]}' depends on other samples of the minibatch, or on torch's generator"
        with rehearsal(self.root):
            streams = {id(stream._buffers) for stream in self._streams}
            places = [(holder, name) for holder, name in buffer_places(self.root) if id(holder) not in streams]
            before = [(holder[name], holder[name]._version) for holder, name in places]
            self.losses(sample)
            for (holder, name), (value, version) in zip(places, before, strict=True):
                if holder[name] is not value or value._version != version:
                    return f"computing the loss changes '{name}'"
        self.plan.note(f"{self.name} gradients", "in micro-batches")
        return None

    def _count_parts(self, batch: TensorDict) -> int:
        return max(1, len(batch) // self.sequence // self.sequences_per_part) if self.sequences_per_part else 1

    def _terms_by_part(self, batch: TensorDict, parts: int) -> Iterator[Terms]:
        whole = {name: term.mean() for name, term in self.whole_losses(batch).items()}
        if parts == 1:
            yield {name: term.mean() for name, term in self.losses(batch).items()} | whole
            return
        if whole:
            yield whole
        sequences = len(batch) // self.sequence
        counters = [stream.counter for stream in self._streams]
        for part in range(parts):
            first, last = sequences * part // parts, sequences * (part + 1) // parts
            for stream, counter in zip(self._streams, counters, strict=True):
                stream.counter = counter
            with drawing_rows(first, last - first):
                terms = self.losses(batch[first * self.sequence : last * self.sequence])
            if terms:
                yield {name: term.mean() * ((last - first) / sequences) for name, term in terms.items()}

    def _differentiate(self, loss: Tensor, retain_graph: bool = False) -> list[Tensor]:
        if not loss.requires_grad:
            return [torch.zeros_like(parameter) for parameter in self.parameters]
        return list(torch.autograd.grad(loss, self.parameters, retain_graph=retain_graph, materialize_grads=True))
