env:
  id: RewardSim/Increment-v0
