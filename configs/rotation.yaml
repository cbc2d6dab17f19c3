env:
  id: RewardSim/Rotation-v0
