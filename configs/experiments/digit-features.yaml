title: The digit of `complex`, modulo n, as a feature
figures: [4-2]
runs:
  no feature: {preset: complex}
  modulo 2:
    preset: complex
    env.args: {feature_cells: 1, feature_modulus: 2}
    features.digit: {info: features, classes: 2}
  modulo 3:
    preset: complex
    env.args: {feature_cells: 1, feature_modulus: 3}
    features.digit: {info: features, classes: 3}
  modulo 4:
    preset: complex
    env.args: {feature_cells: 1, feature_modulus: 4}
    features.digit: {info: features, classes: 4}
  modulo 5:
    preset: complex
    env.args: {feature_cells: 1, feature_modulus: 5}
    features.digit: {info: features, classes: 5}
  modulo 10:
    preset: complex
    env.args: {feature_cells: 1, feature_modulus: 10}
    features.digit: {info: features, classes: 10}
