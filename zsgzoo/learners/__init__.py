"""Learners: short loops that call the methods' hooks."""

from zsgzoo.learners.a2c import A2C
from zsgzoo.learners.base import Learner, Update
from zsgzoo.learners.imitation import Imitation
from zsgzoo.learners.ppo import PPO

__all__ = ["A2C", "PPO", "Imitation", "Learner", "Update"]
