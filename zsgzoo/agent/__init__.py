"""The backbone: encoder, latent, memory and heads, with named slots that methods fill."""

from zsgzoo.agent.action_values import ActionValues
from zsgzoo.agent.backbone import Agent
from zsgzoo.agent.distributions import Categorical, Distribution, Gaussian
from zsgzoo.agent.encoders import Encoder
from zsgzoo.agent.layers import ENCODER, POLICY, VALUE, Builder, Call, Chain, Layer, Role, Slot, dense, is_noisy
from zsgzoo.agent.options import Net
from zsgzoo.agent.target import Target, Weights

__all__ = [
    "ENCODER",
    "POLICY",
    "VALUE",
    "ActionValues",
    "Agent",
    "Builder",
    "Call",
    "Categorical",
    "Chain",
    "Distribution",
    "Encoder",
    "Gaussian",
    "Layer",
    "Net",
    "Role",
    "Slot",
    "Target",
    "Weights",
    "dense",
    "is_noisy",
]
