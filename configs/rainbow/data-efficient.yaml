# van Hasselt, Hessel and Aslanides (2019).
steps: 100000
capacity: 100000
filters: [32, 64]
kernels: [5, 5]
strides: [5, 5]
noise: 0.1
support: [-10, 10]
reward_clip: 1
learn_from: 1600
learn_every: 1
target_every: 2000
multi_step: 20
lr: 1e-4
round_steps: 10000
# An undertrained policy may stay idle until the episode limit of 27,000 steps.
validation_steps: 3000
keep: last
