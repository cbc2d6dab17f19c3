"""Counting the states of one episode by their latents, so that a policy does not cycle."""

import numpy as np

_CAPACITY = 256
_MAX_STOCHASTIC_MASS = 0.2


def normalize_latents(latents: np.ndarray) -> np.ndarray:
    """Rescale latents `[..., D]` to unit length."""
    return latents / (np.linalg.norm(latents, axis=-1, keepdims=True) + 1e-12)


class VisitCounter:
    """Holds the latest steps of an episode.

    Args:
        radius: two latents are one state when their cosine distance is below this.
    """

    def __init__(self, latent_size: int, radius: float) -> None:
        self._min_cosine, self._num_steps = 1 - radius, 0
        self._latents = np.empty((_CAPACITY, latent_size), np.float32)
        self._actions = np.empty(_CAPACITY, int)

    def count_visits(self, latent: np.ndarray, next_latents: np.ndarray) -> np.ndarray:
        """Return `[A]`: the visits to each action's successor, plus the action's uses here.

        The uses count too, because a model may predict a new state where nothing happens.

        Args:
            latent: `[D]`, the current state, which counts as visited.
            next_latents: `[A, D]`, the predicted successor of each action.
        """
        size, current = min(self._num_steps, _CAPACITY), normalize_latents(latent)
        successors = normalize_latents(next_latents)
        visits = (successors @ self._latents[:size].T > self._min_cosine).sum(axis=1)
        uses = self.count_uses(latent, len(next_latents))
        return visits + uses + (successors @ current > self._min_cosine)

    def count_revisits(
        self, latent: np.ndarray, next_latents: np.ndarray, probabilities: np.ndarray
    ) -> np.ndarray:
        """Return `count_visits` for the likeliest outcomes, or zeros if a step here is stochastic.

        In a stochastic state, coming back is no sign of a cycle.

        Args:
            latent: `[D]`.
            next_latents, probabilities: `[A, K, D]` and `[A, K]`, the outcomes of each action.
        """
        outcomes = normalize_latents(next_latents)
        likeliest = outcomes[np.arange(len(outcomes)), probabilities.argmax(axis=1)]
        is_near = (outcomes @ likeliest[..., None])[..., 0] > self._min_cosine
        if (probabilities * ~is_near).sum(axis=1).max() > _MAX_STOCHASTIC_MASS:
            return np.zeros(len(outcomes), int)
        return self.count_visits(latent, likeliest)

    def count_uses(self, latent: np.ndarray, num_actions: int) -> np.ndarray:
        """Return `[A]`: how often each action was taken in the state `latent` `[D]`."""
        size = min(self._num_steps, _CAPACITY)
        is_current = self._latents[:size] @ normalize_latents(latent) > self._min_cosine
        return np.bincount(self._actions[:size][is_current], minlength=num_actions)

    def add_step(self, latent: np.ndarray, action: int) -> None:
        """Record that the action index `action` was taken in the state `latent` `[D]`."""
        index = self._num_steps % _CAPACITY
        self._latents[index], self._actions[index] = normalize_latents(latent), action
        self._num_steps += 1
