env:
  id: RewardSim/Colored-v0
