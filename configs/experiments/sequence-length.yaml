title: The length of training sequences
figures: [3-11, 3-13]
runs:
  linear, length 1: {preset: linear, batch.unroll: 1}
  linear, length 2: {preset: linear, batch.unroll: 2}
  linear, length 3: {preset: linear, batch.unroll: 3}
  linear, length 4: {preset: linear, batch.unroll: 4}
  linear, length 5: {preset: linear, batch.unroll: 5}
  linear, length 6: {preset: linear, batch.unroll: 6}
  complex, length 1: {preset: complex, batch.unroll: 1}
  complex, length 2: {preset: complex, batch.unroll: 2}
  complex, length 3: {preset: complex, batch.unroll: 3}
  complex, length 4: {preset: complex, batch.unroll: 4}
  complex, length 5: {preset: complex, batch.unroll: 5}
  complex, length 6: {preset: complex, batch.unroll: 6}
  complex, length 8: {preset: complex, batch.unroll: 8}
