# Needs the extra `atari`.
env:
  id: ale_py:ALE/MsPacman-v5
  wrappers: [rewardsim_tf.envs.wrappers:shrink]
  max_episode_steps: 2000
