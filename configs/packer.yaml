# Packer et al. (2018) on the four classic control tasks, trained on D and on R. docs/dynamics.md has the results.
# A run ends at the paper's 15,000 episodes or at its steps, whichever comes first: steps=1e8 leaves only the former.
# The settings of ppo and a2c were chosen on validation. The other arms are not tuned.
env: [cartpole, mountaincar, acrobot, pendulum]
seeds: 5
baseline: ppo
episodes: 15000
eval: {episodes: 1000, every: 0, splits: [test, test_D, test_R]}
ppo: {envs: 128, rollout: 16, entropy: 0}
a2c: {envs: 128, rollout: 8, entropy: 0}
per_env:
  cartpole: &cartpole
    cartpole.train: [D, R]
    steps: 300000
    ppo: {epochs: 4, minibatches: 2, lr: 5e-3}
    a2c: {lr: 3e-3}
  mountaincar: &mountaincar
    mountaincar.train: [D, R]
    steps: 1000000
    ppo: {epochs: 3, minibatches: 2, lr: 2e-2, entropy: 0.02, gamma: 0.995, gae_lambda: 0.97, value_clip: null}
    a2c: {lr: 1e-2, entropy: 0.01, gae_lambda: 0.9, standardise: true}
  acrobot: &acrobot
    acrobot.train: [D, R]
    steps: 500000
    ppo: {envs: 64, rollout: 32, epochs: 4, minibatches: 4, lr: 3e-3}
    a2c: {lr: 3e-3}
  pendulum: &pendulum
    pendulum.train: [D, R]
    steps: 800000
    ppo: {envs: 64, rollout: 32, epochs: 4, minibatches: 4, lr: 5e-3, gamma: 0.95}
    a2c: {envs: 64, rollout: 5, lr: 1e-2, gamma: 0.9}
arms:
  ppo:
    per_env:
      pendulum: {<<: *pendulum, steps: 300000}
  a2c: {learner: a2c}
  rl2-ppo: {method: rl2}
  rl2-a2c: {learner: a2c, method: rl2}
  epopt-ppo:
    method: epopt
    # It ranks episodes, so a rollout is as long as the time limit.
    per_env: &whole_episodes
      cartpole: {<<: *cartpole, ppo: &ppo {envs: 32, rollout: 200, lr: 3e-3}, a2c: &a2c {envs: 32, rollout: 200, lr: 1e-2}}
      mountaincar: {<<: *mountaincar, ppo: {<<: *ppo, entropy: 0.02, gamma: 0.995}, a2c: *a2c}
      acrobot: {<<: *acrobot, ppo: {<<: *ppo, envs: 16, rollout: 500}, a2c: {<<: *a2c, envs: 16, rollout: 500}}
      pendulum: {<<: *pendulum, ppo: {<<: *ppo, gamma: 0.95}, a2c: {<<: *a2c, gamma: 0.9}}
  epopt-a2c: {learner: a2c, method: epopt, per_env: *whole_episodes}
