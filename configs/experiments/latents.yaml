title: The latents of `linear`, with and without the consistency loss
figures: [3-4, 3-5, 3-7]
plot: latents
runs:
  consistency 1: {preset: linear, loss.consistency: 1}
  consistency 0: {preset: linear, loss.consistency: 0}
