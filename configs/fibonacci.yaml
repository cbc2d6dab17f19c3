env:
  id: RewardSim/Fibonacci-v0
