env:
  id: RewardSim/Complex-v0
