# The settings of DMC-GB (Hansen and Wang 2021): 500,000 actions, each of 4 steps. The test sets are ours.
env: dmc:walker-walk
learner: sac
steps: 2e6
seeds: 5
baseline: sac
net: {layers: 11, latent: 100}
# Its targets move on every second update, so these are half its rates.
sac: {hidden: [1024, 1024], capacity: 500_000, target_rate: 0.005, encoder_rate: 0.025}
per_env:
  dmc:cartpole-swingup: {steps: 4e6}
  dmc:finger-spin: {steps: 1e6}
arms:
  sac: {}
  rad: {method: rad}
  curl: {method: curl, curl.size: 100}
  pad: {method: pad, pad: {size: 100, width: 1024}}
  soda: {method: soda}
  soda conv: {method: soda, soda.strong: sigmoid_conv}
  svea: {method: svea}
  svea conv: {method: svea, svea.strong: sigmoid_conv}
  secant: {method: secant}
