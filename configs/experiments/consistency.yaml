title: The weight of the consistency loss
figures: [3-8]
runs:
  consistency 1: {preset: linear, loss.boost: 0.5, loss.consistency: 1}
  consistency 1e-2: {preset: linear, loss.boost: 0.5, loss.consistency: 1e-2}
  consistency 1e-4: {preset: linear, loss.boost: 0.5, loss.consistency: 1e-4}
  consistency 1e-6: {preset: linear, loss.boost: 0.5, loss.consistency: 1e-6}
  with features:
    preset: linear
    batch.unroll: 8
    env.args.feature_cells: 1
    features.digit: {info: features, classes: 10}
