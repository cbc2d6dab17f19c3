# Shavit (2017), "Learning Environment Simulators from Sparse Signals", sections 3.3 to 3.4.3.
steps: 5000000
lr: 1e-4
schedule: constant
clip_norm: null
round_steps: 10000
collect:
  policy: random
  steps: 10000000
buffer:
  unit: episodes
  fill: 500
  refresh: 10
  capacity: 500
batch:
  sampling: separate
  windows: 16
  unroll: 3
  long_rollouts: false
  goal_fraction: 0
  jitter: never
  hard_fraction: 0
model:
  latent: 128
  filters: [32, 32, 32]
  kernels: [5, 5, 5]
  strides: [2, 2, 2]
  centre: false
  layout: flat
  outcomes: 1
  memory: 0
  bound: none
  mixer: 0
  head: 256
  value: 0
  failure: false
loss:
  encoded_goal: false
  goal: 1
  consistency: 1
  consistency_warmup: false
  boost: 0
  contrast: 0
  readout: 0
  target_gradient: 1
  separation: 0
  spread: 0
  noise: 0
plan:
  horizon: 5
  search: exhaustive
