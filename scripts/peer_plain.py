"""PPO as a plain eager float32 loop, on the task of benchmark_frames.py. Its data never leaves the device."""

import time

import torch
from benchmark_frames import ACTIONS, LIMIT, frames
from benchmark_jobs import Job
from peer_networks import impala
from torch import Tensor, nn
from torch.distributions import Categorical


def steps_per_second(job: Job) -> float:
    torch.set_default_device(job.device)
    network = impala().append(nn.Linear(256, ACTIONS + 1))
    optimiser = torch.optim.Adam(network.parameters(), 1e-3, eps=1e-5)

    def look(obs: Tensor) -> tuple[Categorical, Tensor]:
        out = network(obs.permute(0, 3, 1, 2) / 255)
        return Categorical(logits=out[:, :-1], validate_args=False), out[:, -1]

    @torch.no_grad()
    def collect(number: Tensor, first: int) -> tuple[Tensor, list[Tensor]]:
        steps = []
        for _ in range(job.rollout):
            policy, value = look(obs := frames(number))
            action = policy.sample()
            steps.append((obs, action, policy.log_prob(action), value, (action == number).float()))
            number = (number + action + 1) % ACTIONS
        *kept, values, rewards = map(torch.stack, zip(*steps, strict=True))
        advantages, following, advantage = torch.zeros_like(values), look(frames(number))[1], torch.zeros(job.envs)
        for t in reversed(range(job.rollout)):
            gamma = 0.99 * bool((first + t + 1) % LIMIT)
            advantages[t] = advantage = rewards[t] + gamma * (following + 0.95 * advantage) - values[t]
            following = values[t]
        return number, [x.flatten(0, 1) for x in (*kept, values, advantages)]

    def descend(obs: Tensor, action: Tensor, log_prob: Tensor, old_value: Tensor, advantage: Tensor) -> Tensor:
        (policy, value), target = look(obs), old_value + advantage
        ratio = (policy.log_prob(action) - log_prob).exp()
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-5)
        gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        error = torch.maximum((value - target) ** 2, (old_value + (value - old_value).clamp(-0.2, 0.2) - target) ** 2)
        loss = (0.25 * error - gain - 0.01 * policy.entropy()).mean()
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        optimiser.step()
        return loss.detach()

    number, ends = torch.arange(job.envs) % ACTIONS, [time.perf_counter()]
    for iteration in range(job.warm_up + job.timed):
        number, experience = collect(number, iteration * job.rollout)
        order = [rows for _ in range(job.epochs) for rows in torch.randperm(len(experience[0])).chunk(job.minibatches)]
        assert torch.stack([descend(*(x[rows] for x in experience)) for rows in order]).isfinite().all()
        ends.append(time.perf_counter())
    return job.envs * job.rollout * job.timed / (ends[-1] - ends[job.warm_up])
