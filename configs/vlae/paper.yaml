# Table 1 of Stauffer et al. It specifies neither `steps` nor `deviation`. Intended for a GPU.
widths: [64, 128, 256, 512, 1024]
strides: [2, 1]
batch: 100
lr: 2e-4
schedule: constant
moving_weight: 1
