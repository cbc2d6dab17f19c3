title: Goal boosting
figures: [3-12]
runs:
  length 2, boost 0: {preset: linear, batch.unroll: 2, loss.boost: 0}
  length 2, boost 0.5: {preset: linear, batch.unroll: 2, loss.boost: 0.5}
  length 3, boost 0: {preset: linear, batch.unroll: 3, loss.boost: 0}
  length 3, boost 0.5: {preset: linear, batch.unroll: 3, loss.boost: 0.5}
  length 5, boost 0: {preset: linear, batch.unroll: 5, loss.boost: 0}
  length 5, boost 0.5: {preset: linear, batch.unroll: 5, loss.boost: 0.5}
  with features:
    preset: linear
    batch.unroll: 8
    env.args.feature_cells: 1
    features.digit: {info: features, classes: 10}
