# DQN's variants for 200M frames, each with its paper's own settings on those of Munchausen's code.
env: atari:freeway
learner: dqn
steps: 2e8
seeds: 3
baseline: dqn
dqn: {lr: 5e-5, capacity: 1_000_000, target_every: 2000, epsilon_share: 0.005}
arms:
  dqn: {}
  munchausen: {method: munchausen}
  averaged_dqn: {method: averaged_dqn}
  noisy_net: {method: noisy_net}
  bootstrapped: {method: bootstrapped, dqn.double: true}
  count_bonus: {method: count_bonus}
  mico: {method: mico}
