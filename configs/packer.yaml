# Packer et al. (2018) on the four classic control tasks, trained on D and on R. docs/dynamics.md has the results.
# A run ends at the paper's 15,000 episodes or at its steps, whichever comes first: steps=1e8 leaves only the former.
env: [cartpole, mountaincar, acrobot, pendulum]
seeds: 5
baseline: ppo
episodes: 15000
eval: {episodes: 1000, every: 0, splits: [test, test_D, test_R]}
ppo: {envs: 64, rollout: 32, epochs: 4, minibatches: 4, sequence: 8, entropy: 0, value_clip: null}
a2c: {envs: 64, rollout: 8, entropy: 0}
per_env:
  cartpole: &cartpole
    {cartpole.train: [D, R], steps: 500000}
  mountaincar: &mountaincar
    {mountaincar.train: [D, R], steps: 1800000, ppo.gamma: 0.995, a2c.gamma: 0.995, ppo.gae_lambda: 0.97, ppo.entropy: 0.02, a2c.entropy: 0.02}
  acrobot: &acrobot
    {acrobot.train: [D, R], steps: 1300000}
  pendulum: &pendulum
    {pendulum.train: [D, R], steps: 1000000, ppo.gamma: 0.95, a2c.gamma: 0.9}
arms:
  ppo: {}
  a2c: {learner: a2c}
  rl2-ppo: {method: rl2}
  rl2-a2c: {learner: a2c, method: rl2}
  # It ranks episodes, so a rollout is long enough for most of them.
  epopt-ppo: {method: epopt, ppo: {envs: 32, rollout: 200}}
  epopt-a2c: {learner: a2c, method: epopt, a2c: {envs: 32, rollout: 200}}
