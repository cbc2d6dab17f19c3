"""Episodes: collected or read, labelled with their goal, and cut into batches of windows."""
