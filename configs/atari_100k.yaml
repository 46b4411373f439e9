# DrQ on DQN for 100,000 actions, as in Dopamine's Atari 100k agent.
env: atari:freeway
learner: dqn
method: drq
steps: 400_000
atari.sticky: 0
dqn: {double: true, duelling: true, n_step: 10, lr: 1e-4, replay_ratio: 1, target_every: 1, warmup: 1600, epsilon_share: 0.05}
drq: {views: 1, targets: 1, weak: shift+intensity}
