"""The thesis's experiments, as sweeps that configs/experiments describes."""
