env:
  id: RewardSim/Multigoal-v0
