"""Learners: short loops that call the methods' hooks."""

from zsgzoo.learners.a2c import A2C
from zsgzoo.learners.base import Learner, Update
from zsgzoo.learners.dqn import DQN
from zsgzoo.learners.imitation import Imitation
from zsgzoo.learners.ppo import PPO
from zsgzoo.learners.returns import RewardScaler, advantages
from zsgzoo.learners.sac import SAC

__all__ = ["A2C", "DQN", "PPO", "SAC", "Imitation", "Learner", "RewardScaler", "Update", "advantages"]
