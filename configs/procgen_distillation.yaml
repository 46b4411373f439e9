# InDA and ExDA (Ko and Ok 2022), whose defaults are their code's.
env: procgen:coinrun
method: [none, inda, exda]
ppo.envs: 32
