from rewardsim_tf.cli import main

main(prog_name="rewardsim-tf")
