env:
  id: RewardSim/Stochastic-v0
