"""A short vector that stands for an observation, for methods that model what is seen."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from zsgzoo import Observation, Spec, as_float


def coarse(spec: Spec, obs: Observation, side: int) -> Tensor:
    """[batch, size], of what the policy sees. An image gives its newest frame, from 0 to 1 and at most `side` wide."""
    parts = []
    for key, field in spec.fields.items():
        if field.critic_only:
            continue
        x = spec.split(obs)[key]
        if field.kind == "index":
            x = x[:, None] == torch.arange(field.count, device=x.device)
        else:
            x = x[..., -(field.shape[-1] // field.frames) :]
        if field.kind == "image":
            x = adaptive_avg_pool2d(as_float(x).movedim(-1, 1), (min(side, field.shape[0]), min(side, field.shape[1])))
        parts.append(x.flatten(1).float())
    return torch.cat(parts, -1)


def coarse_size(spec: Spec, side: int) -> int:
    return coarse(spec, spec.zeros(1), side).shape[1]
