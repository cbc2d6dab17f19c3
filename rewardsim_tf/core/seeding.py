"""Independent random streams derived from one seed."""

from enum import IntEnum


class RandomStream(IntEnum):
    """Joined to a seed, so that each use of random numbers is independent of the others."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    BATCHES = 3
    JITTER = 4
    PLAY = 5
    HARD_TRANSITIONS = 6
