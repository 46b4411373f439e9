# DrQ on pixel SAC (Kostrikov et al. 2021).
env: dmc:walker-walk
learner: sac
method: drq
steps: 500_000
dmc.repeat: 2
sac: {hidden: [1024, 1024], batch: 512, target_rate: 0.005, encoder_rate: null, temperature_lr: null}
