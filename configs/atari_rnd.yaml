# PPO with random network distillation (Burda et al. 2019).
env: atari:montezuma_revenge
method: rnd
steps: 2e9
atari.max_steps: 18_000
ppo: {envs: 128, lr: 1e-4, gamma: 0.999, entropy: 0.001}
