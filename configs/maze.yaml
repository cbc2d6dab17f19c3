env:
  id: RewardSim/Maze-v0
steps: 3000
