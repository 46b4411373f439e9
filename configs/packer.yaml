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
  cartpole: {cartpole.train: [D, R], steps: 500_000}
  mountaincar:
    mountaincar.train: [D, R]
    steps: 1_800_000
    ppo: {gamma: 0.995, gae_lambda: 0.97, entropy: 0.02}
    a2c: {gamma: 0.995, entropy: 0.02}
  acrobot: {acrobot.train: [D, R], steps: 1_300_000}
  pendulum: {pendulum.train: [D, R], steps: 1_000_000, ppo.gamma: 0.95, a2c.gamma: 0.9}
# Learning rates were chosen on validation, by scripts/packer_tuning.py.
arms:
  ppo:
    learner: ppo
    when:
      cartpole.train=D: {ppo.lr: 2e-3}
      cartpole.train=R: {ppo.lr: 2e-3}
      mountaincar.train=D: {ppo.lr: 2e-2}
      mountaincar.train=R: {ppo.lr: 5e-3}
      acrobot.train=D: {ppo.lr: 1e-2}
      acrobot.train=R: {ppo.lr: 1e-2}
      pendulum.train=D: {ppo.lr: 1e-3}
      pendulum.train=R: {ppo.lr: 1e-3}
  a2c:
    learner: a2c
    when:
      cartpole.train=D: {a2c.lr: 5e-3}
      cartpole.train=R: {a2c.lr: 5e-3}
      mountaincar.train=D: {a2c.lr: 1e-2}
      mountaincar.train=R: {a2c.lr: 1e-2}
      acrobot.train=D: {a2c.lr: 2e-3}
      acrobot.train=R: {a2c.lr: 2e-3}
      pendulum.train=D: {a2c.lr: 5e-3}
      pendulum.train=R: {a2c.lr: 5e-3}
  epopt-ppo:
    learner: ppo
    method: epopt
    ppo: {envs: 32, rollout: 200}  # it ranks episodes, so a rollout must hold them
    when:
      cartpole.train=D: {ppo.lr: 5e-3}
      cartpole.train=R: {ppo.lr: 5e-3}
      mountaincar.train=D: {ppo.lr: 2e-2}
      mountaincar.train=R: {ppo.lr: 2e-3}
      acrobot.train=D: {ppo.lr: 1e-3}
      acrobot.train=R: {ppo.lr: 2e-3}
      pendulum.train=D: {ppo.lr: 5e-3}
      pendulum.train=R: {ppo.lr: 5e-3}
  epopt-a2c:
    learner: a2c
    method: epopt
    a2c: {envs: 32, rollout: 200}  # it ranks episodes, so a rollout must hold them
    when:
      cartpole.train=D: {a2c.lr: 1e-2}
      cartpole.train=R: {a2c.lr: 1e-2}
      mountaincar.train=D: {a2c.lr: 1e-2}
      mountaincar.train=R: {a2c.lr: 2e-2}
      acrobot.train=D: {a2c.lr: 5e-3}
      acrobot.train=R: {a2c.lr: 5e-3}
      pendulum.train=D: {a2c.lr: 5e-3}
      pendulum.train=R: {a2c.lr: 5e-3}
  rl2-ppo:
    learner: ppo
    method: rl2
    when:
      cartpole.train=D: {ppo.lr: 2e-3}
      cartpole.train=R: {ppo.lr: 2e-3}
      mountaincar.train=D: {ppo.lr: 2e-3}
      mountaincar.train=R: {ppo.lr: 1e-2}
      acrobot.train=D: {ppo.lr: 2e-3}
      acrobot.train=R: {ppo.lr: 1e-3}
      pendulum.train=D: {ppo.lr: 1e-3}
      pendulum.train=R: {ppo.lr: 1e-3}
  rl2-a2c:
    learner: a2c
    method: rl2
    when:
      cartpole.train=D: {a2c.lr: 2e-3}
      cartpole.train=R: {a2c.lr: 2e-3}
      mountaincar.train=D: {a2c.lr: 5e-3}
      mountaincar.train=R: {a2c.lr: 1e-2}
      acrobot.train=D: {a2c.lr: 1e-3}
      acrobot.train=R: {a2c.lr: 1e-3}
      pendulum.train=D: {a2c.lr: 2e-3}
      pendulum.train=R: {a2c.lr: 2e-3}
