"""What the policy's latent layer makes of the states along whole episodes, saved so that a report can map it."""

import io
import math
from collections.abc import Mapping
from contextlib import closing

import numpy as np
import torch
from tensordict import TensorDict

from zsgzoo.engine import Plan
from zsgzoo.envs import Discrete, Environment
from zsgzoo.learners.actor import Actor
from zsgzoo.learners.demonstrations import episode_steps, play
from zsgzoo.rng import Rng

EMBEDDINGS_FILE = "embeddings.npz"
MOST_STATES = 4000
"""Longer records are thinned evenly."""
EMBEDDED_AT_ONCE = 256


@torch.no_grad()
def record_embeddings(
    actor: Actor, env: Environment, splits: Mapping[str, TensorDict], greedy: bool, plan: Plan, rng: Rng
) -> bytes:
    """An .npz file, which docs/reports.md describes. The expert plays if there is one, and otherwise the policy."""
    agent, contexts = actor.agent, torch.cat([table.to(plan.device) for table in splits.values()])
    with closing(env.open(len(contexts), plan.threads)) as envs:
        envs.reset(
            contexts[:, None].to(plan.device if envs.traceable else "cpu"), rng.uniform(len(contexts), envs.noise_size)
        )
        by_expert = envs.expert() is not None
        steps = play(envs, contexts, agent.spec, rng, None if by_expert else actor, greedy)
    steps["step"], steps["episode"] = episode_steps(steps["done"]), steps["done"].cumsum(0) - steps["done"].long()
    steps = steps[:: math.ceil(len(steps) / MOST_STATES)]
    steps["latent"] = torch.cat([agent.embed(part)["latent"] for part in steps["obs"].split(EMBEDDED_AT_ONCE)])
    is_one_choice = isinstance(agent.spec.action, Discrete) and not agent.spec.action.shape
    arrays = {key: steps[key].numpy(force=True) for key in ("latent", "episode", "step", *["action"] * is_one_choice)}
    arrays["split"] = np.repeat(list(splits), [len(table) for table in splits.values()])[arrays["episode"]]
    np.savez_compressed(file := io.BytesIO(), allow_pickle=False, by_expert=by_expert, **arrays)
    return file.getvalue()
