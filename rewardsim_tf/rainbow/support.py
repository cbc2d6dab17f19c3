"""The support of the return distribution: bounds that clip no target, and the atoms in them."""

import numpy as np

Bounds = tuple[float, float]

PLACEHOLDER_BOUNDS = 0.0, 1.0
"""Used until a return differs from zero."""
MIN_RETURN = 1e-30
"""Smaller returns count as zero, because float32 cannot space atoms between them."""

_GROWTH_FACTOR, _ROUNDING_TOLERANCE = 1.5, 1e-4
_PRIOR_TAIL_EXPONENT = 4


def compute_return_bounds(n_step_returns: np.ndarray, discounts: np.ndarray) -> Bounds:
    """Return the smallest interval around zero that no Bellman backup of these transitions leaves.

    The backup `z -> g + d * z` maps an interval into itself exactly when the interval contains its
    fixed point `g / (1 - d)`.

    Args:
        n_step_returns: `[N]`, the discounted reward sum g of each transition.
        discounts: `[N]`, its bootstrap discount d, which is zero at a termination.
    """
    fixed_points = n_step_returns / np.maximum(1 - discounts, np.finfo(np.float32).epsneg)
    return float(fixed_points.min(initial=0)), float(fixed_points.max(initial=0))


def expand_bounds(current: Bounds, required: Bounds) -> Bounds:
    """Return bounds that contain `required`, or `current` if it does. Both contain zero.

    A bound that moves grows by at least half, so that the number of expansions is logarithmic.
    """

    def expand_magnitude(magnitude: float, required_magnitude: float) -> float:
        if required_magnitude <= max(magnitude * (1 + _ROUNDING_TOLERANCE), MIN_RETURN):
            return magnitude
        return max(required_magnitude, magnitude * _GROWTH_FACTOR)

    return -expand_magnitude(-current[0], -required[0]), expand_magnitude(current[1], required[1])


def estimate_return_scale(rewards: np.ndarray, discount: float) -> float:
    """Return the magnitude of a typical return, or infinity if every reward is zero.

    It is the return of receiving the mean reward magnitude at every step, and at least the median
    nonzero reward magnitude.

    Args:
        rewards: `[N]`, one per transition.
        discount: the one-step discount factor.
    """
    magnitudes = np.abs(rewards, dtype=np.float64)
    if not (is_nonzero := magnitudes > MIN_RETURN).any():
        return np.inf
    return float(max(magnitudes.mean() / (1 - discount), np.median(magnitudes[is_nonzero])))


def make_support(bounds: Bounds, num_atoms: int, scale: float = np.inf) -> np.ndarray:
    """Return `[num_atoms]` increasing atoms from `bounds[0]` to `bounds[1]`.

    The spacing is uniform up to the magnitude `scale` and geometric beyond it, so that a rare large
    reward costs little resolution among typical returns.
    """
    magnitudes = np.abs(bounds)
    scale = min(scale, magnitudes.max())
    ends = np.minimum(magnitudes / scale, 1) + np.log(np.maximum(magnitudes / scale, 1))
    start, stop = np.sign(bounds) * ends
    grid = np.linspace(start, stop, num_atoms)
    return scale * np.where(abs(grid) <= 1, grid, np.sign(grid) * np.exp(abs(grid) - 1))


def compute_prior_logits(atoms: np.ndarray, scale: float) -> np.ndarray:
    """Return initial logits `[N]` for `atoms` `[N]`: flat up to `scale`, with a power-law tail.

    Bootstrapping removes an error in the initial Q-values only slowly, so the outer atoms must not
    dominate them.
    """
    return -_PRIOR_TAIL_EXPONENT * np.log(np.maximum(abs(atoms) / scale, 1))
