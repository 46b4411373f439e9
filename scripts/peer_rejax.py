"""rejax's PPO with zsgzoo's networks and settings, its seeds under `vmap`."""

import time

import gymnax
import jax
from benchmark_jobs import Job
from rejax import PPO


def steps_per_second(job: Job) -> float:
    """The whole run is one compiled call, which logs nothing. Compiling is left out."""
    env, parameters = gymnax.make("CartPole-v1")
    algorithm = PPO.create(
        env=env,
        env_params=parameters.replace(max_steps_in_episode=200),
        total_timesteps=job.steps,
        eval_freq=job.steps,
        skip_initial_evaluation=True,
        num_envs=job.envs,
        num_steps=job.rollout,
        num_epochs=job.epochs,
        num_minibatches=job.minibatches,
        normalize_observations=True,
        normalize_rewards=True,
        learning_rate=1e-3,
        max_grad_norm=0.5,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (job.width, job.width)},
    ).replace(eval_callback=lambda *_: ())
    keys = jax.random.split(jax.random.PRNGKey(0), job.seeds)
    train = jax.jit(jax.vmap(algorithm.train)).lower(keys).compile()
    started = time.perf_counter()
    jax.block_until_ready(train(keys))
    return job.seeds * job.steps / (time.perf_counter() - started)
