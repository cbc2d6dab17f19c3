title: The weight of the consistency loss, with three GRU layers and sequences of 2
figures: [3-9, 3-10]
from_state: "5"
runs:
  consistency 1: {preset: linear, model.gru_layers: 3, batch.unroll: 2, loss.consistency: 1}
  consistency 1e-2: {preset: linear, model.gru_layers: 3, batch.unroll: 2, loss.consistency: 1e-2}
  consistency 1e-4: {preset: linear, model.gru_layers: 3, batch.unroll: 2, loss.consistency: 1e-4}
  consistency 1e-6: {preset: linear, model.gru_layers: 3, batch.unroll: 2, loss.consistency: 1e-6}
  with features:
    preset: linear
    batch.unroll: 8
    env.args.feature_cells: 1
    features.digit: {info: features, classes: 10}
