# Pixel SAC and eight methods on distracting, each at its defaults. docs/off_policy.md has the results.
env: distracting
learner: sac
method: [none, rad, drq, svea, soda, pad, curl, dbc, pse]
seeds: 3
baseline: none
eval: {episodes: 50, every: 0}
pad.copies: 8
