# Invariant representations, trained in front of 4 moving backgrounds. dbc and dribo have their code's settings.
env: dmc:walker-walk
learner: sac
steps: 800_000
seeds: 5
baseline: sac
dmc: {repeat: 2, train: {background: {start: 0, stop: 4}}}
net.projection: norm
sac.hidden: [1024, 1024]
arms:
  sac: {}
  dbc: {method: dbc, dbc: {probabilistic: true, width: 512}}
  dribo: {method: dribo, dribo: {start: 0.025, end: 0.15}, dmc.frames: 1, sac: {batch: 256, sequence: 32}}
  misa: {method: misa, misa.entropy: 0}
  darl: {method: darl}
  mico: {method: mico}
  drq+pse: {method: drq+pse}
