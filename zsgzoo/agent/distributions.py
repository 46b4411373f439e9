"""Action distributions that sample from given noise, which torch's own cannot, so that acting is pure."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from zsgzoo.rng import to_normal


class Categorical:
    """One or several independent choices, whose logits lie side by side."""

    def __init__(self, logits: Tensor, sizes: tuple[int, ...] | None = None) -> None:
        parts = logits.split(sizes, -1) if sizes and len(sizes) > 1 else (logits,)
        self.log_probs = [part.log_softmax(-1) for part in parts]
        """Normalised logits, one tensor for each choice."""

    def _join(self, choices: list[Tensor]) -> Tensor:
        return choices[0] if len(choices) == 1 else torch.stack(choices, -1)

    def sample(self, uniform: Tensor) -> Tensor:
        """An action for uniform noise [..., choices]."""
        cumulative = [part.detach().exp().cumsum(-1)[..., :-1] for part in self.log_probs]
        return self._join([(c < uniform[..., i, None]).sum(-1) for i, c in enumerate(cumulative)])

    def mode(self) -> Tensor:
        return self._join([part.argmax(-1) for part in self.log_probs])

    def log_prob(self, action: Tensor) -> Tensor:
        choices = action.unbind(-1) if len(self.log_probs) > 1 else (action,)
        pairs = zip(self.log_probs, choices, strict=True)
        return _total([part.gather(-1, choice[..., None])[..., 0] for part, choice in pairs])

    def entropy(self) -> Tensor:
        return -_total([(part.exp() * part).sum(-1) for part in self.log_probs])

    def averaged(self) -> dict[str, Tensor]:
        """The agent's outputs for the mean, over the first axis, of the probabilities."""
        return {"logits": torch.cat([part.logsumexp(0) - math.log(len(part)) for part in self.log_probs], -1)}

    def distance(self, other: "Distribution") -> Tensor:
        """Total variation, averaged over the choices."""
        assert isinstance(other, Categorical)
        pairs = zip(self.log_probs, other.log_probs, strict=True)
        return _total([(p.exp() - q.exp()).abs().sum(-1) for p, q in pairs]) / (2 * len(self.log_probs))

    def kl(self, other: "Distribution") -> Tensor:
        """KL(self ‖ other)."""
        assert isinstance(other, Categorical)
        pairs = zip(self.log_probs, other.log_probs, strict=True)
        return _total([(p.exp() * (p - q)).sum(-1) for p, q in pairs])


class Greedy(Categorical):
    """The policy of action values: it always takes the best. Its probabilities, for losses, are their softmax."""

    def sample(self, uniform: Tensor) -> Tensor:
        return self.mode()

    def distance(self, other: "Distribution") -> Tensor:
        return (self.mode() != other.mode()).float()


@dataclass
class Gaussian:
    """Independent normal distributions along the last axis."""

    loc: Tensor
    scale: Tensor

    def sample(self, uniform: Tensor) -> Tensor:
        """An action for uniform noise [..., size]. It carries no gradient."""
        return (self.loc + self.scale * to_normal(uniform)).detach()

    def mode(self) -> Tensor:
        return self.loc

    def log_prob(self, action: Tensor) -> Tensor:
        distance = (action - self.loc) / self.scale
        return (-0.5 * distance.square() - self.scale.log() - 0.5 * math.log(2 * math.pi)).sum(-1)

    def entropy(self) -> Tensor:
        return (self.scale.log() + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)

    def averaged(self) -> dict[str, Tensor]:
        """The agent's outputs for the mean, over the first axis, of the parameters."""
        return {"loc": self.loc.mean(0), "scale": self.scale.mean(0)}

    def distance(self, other: "Distribution") -> Tensor:
        """The mean absolute difference of the mean actions."""
        assert isinstance(other, Gaussian)
        return (self.mode() - other.mode()).abs().mean(-1)

    def kl(self, other: "Distribution") -> Tensor:
        """KL(self ‖ other)."""
        assert isinstance(other, Gaussian)
        ratio, distance = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return (0.5 * (ratio.square() + distance.square() - 1) - ratio.log()).sum(-1)


class Squashed(Gaussian):
    """The tanh of a Gaussian. `entropy` is that of the Gaussian, as its own has no closed form."""

    def draw(self, normal: Tensor) -> tuple[Tensor, Tensor]:
        """An action for standard normal noise, and its log-probability, both with gradient."""
        unsquashed = self.loc + self.scale * normal
        log_density = -0.5 * normal.square() - self.scale.log() - 0.5 * math.log(2 * math.pi)
        return unsquashed.tanh(), (log_density - _log_slope_of_tanh(unsquashed)).sum(-1)

    def sample(self, uniform: Tensor) -> Tensor:
        return super().sample(uniform).tanh()

    def mode(self) -> Tensor:
        return self.loc.tanh()

    def log_prob(self, action: Tensor) -> Tensor:
        unsquashed = action.clamp(-1 + 1e-6, 1 - 1e-6).atanh()
        return super().log_prob(unsquashed) - _log_slope_of_tanh(unsquashed).sum(-1)


def _log_slope_of_tanh(x: Tensor) -> Tensor:
    """log(1 - tanh²x), which as written would be infinite from |x| = 9."""
    return 2 * (math.log(2) - x - softplus(-2 * x))


Distribution = Categorical | Gaussian


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])
