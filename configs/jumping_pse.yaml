# Agarwal et al. (2021) on the jumping task, with the paper's settings. docs/jumping.md has the results.
env: jumping
learner: imitation
seed: 1
seeds: 5
baseline: dropout+l2
eval: {embeddings: 12, every: 0}
arms:
  rand_conv+pse:
    method: rand_conv+pse
    imitation.lr: 2.6e-3
    pse: {weight: 5, temperature: 0.5}
    jumping.grid: [wide, narrow, random]
  rand_conv: {method: rand_conv, imitation.lr: 7e-3}
  # The paper's penalty is a mean over ten tensors, so its weights are ten times these.
  pse: {method: l2+pse, imitation.lr: 3.2e-3, l2: {weight: 1e-6, biases: true}, pse: {weight: 10, temperature: 1}}
  dropout+l2: {method: dropout+l2, imitation.lr: 4e-3, dropout.rate: 0.3, l2: {weight: 4.3e-5, biases: true}}
