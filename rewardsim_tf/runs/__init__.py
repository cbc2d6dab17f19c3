"""The run directory, its checkpoint and its migrations."""
