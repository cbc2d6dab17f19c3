# Needs the extra `doom`.
env:
  id: vizdoom.gymnasium_wrapper:VizdoomBasic-v1
  args: {frame_skip: 4}
  wrappers: [rewardsim_tf.envs.wrappers:shrink]
  # One step before ViZDoom's own time limit, which it reports as an ending.
  max_episode_steps: 70
