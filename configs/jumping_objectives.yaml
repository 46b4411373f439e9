# The losses and metrics of pse on the jumping task's validation tasks, each with the paper's settings for it.
env: jumping
learner: imitation
method: rand_conv+pse
seed: 101
seeds: 3
baseline: unweighted
eval: {splits: [validation], every: 102_400}
arms:
  unweighted: {imitation.lr: 2.6e-3, pse: {objective: unweighted, weight: 5}}
  weighted: {imitation.lr: 2.6e-3, pse: {objective: weighted, weight: 5}}
  l2 loss: {imitation.lr: 5e-4, pse: {objective: l2, weight: 0.1}}
  bisimulation: {imitation.lr: 4.7e-4, pse: {metric: bisimulation, objective: unweighted, weight: 0.1}}
  bisimulation with the l2 loss: {imitation.lr: 1e-4, pse: {metric: bisimulation, objective: l2, weight: 1e-6}}
