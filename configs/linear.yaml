env:
  id: RewardSim/Linear-v0
