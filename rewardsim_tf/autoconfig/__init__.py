"""Everything that is decided from the first episodes, once, before training."""
