# SUNRISE on SAC (Lee et al. 2021).
env: halfcheetah
learner: sac
method: sunrise
steps: 200_000
halfcheetah.train: D
sac.envs: 1
