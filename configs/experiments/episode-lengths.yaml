title: Episode lengths under the random policy
figures: [3-6, 4-3]
plot: lengths
runs:
  linear: {preset: linear}
  complex: {preset: complex}
  increment: {preset: increment}
  rotation: {preset: rotation}
