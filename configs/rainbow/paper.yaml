# Table 2 of Stauffer et al., with the network and Adam's epsilon of Hessel et al. (2018).
steps: 50000000
filters: [32, 64, 64]
kernels: [8, 4, 3]
strides: [4, 2, 1]
hidden: 512
noise: 0.1
support: [-10, 10]
reward_clip: 1
capacity: 1000000
learn_from: 80000
learn_every: 4
target_every: 32000
multi_step: 3
lr: 6.25e-5
round_steps: 100000
keep: last
