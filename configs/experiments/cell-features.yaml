title: The rightmost cells as features
figures: [4-4, 4-5]
runs:
  increment, 0 cells: {preset: increment}
  increment, 2 cells:
    preset: increment
    env.args.feature_cells: 2
    features.cells: {info: features, classes: 3}
  increment, 4 cells:
    preset: increment
    env.args.feature_cells: 4
    features.cells: {info: features, classes: 3}
  increment, 6 cells:
    preset: increment
    env.args.feature_cells: 6
    features.cells: {info: features, classes: 3}
  rotation, 0 cells: {preset: rotation}
  rotation, 2 cells:
    preset: rotation
    env.args.feature_cells: 2
    features.cells: {info: features, classes: 3}
  rotation, 4 cells:
    preset: rotation
    env.args.feature_cells: 4
    features.cells: {info: features, classes: 3}
  rotation, 6 cells:
    preset: rotation
    env.args.feature_cells: 6
    features.cells: {info: features, classes: 3}
