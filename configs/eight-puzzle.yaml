env:
  id: RewardSim/EightPuzzle-v0
steps: 5000
model:
  mixer: 256
