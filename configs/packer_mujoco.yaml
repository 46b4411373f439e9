# The protocol of Packer et al. (2018) on the two robots: 15,000 episodes, trained on D and on R. It is not tuned.
env: [halfcheetah, hopper]
seeds: 5
baseline: ppo
episodes: 15000
eval: {episodes: 1000, every: 0, splits: [test, test_D, test_R]}
halfcheetah.train: [D, R]
hopper.train: [D, R]
arms:
  ppo: {}
  a2c: {learner: a2c, a2c.lr: 7e-4}
  rl2-ppo: {method: rl2}
  rl2-a2c: {learner: a2c, method: rl2, a2c.lr: 7e-4}
  # These rank episodes, so a rollout is as long as the time limit.
  epopt-ppo: {method: epopt, ppo: {envs: 100, rollout: 1000}}
  epopt-a2c: {learner: a2c, method: epopt, a2c: {envs: 100, rollout: 1000}}
