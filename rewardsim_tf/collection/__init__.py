"""Collecting episodes from environments: the prefill, and the driver for a batched policy."""
