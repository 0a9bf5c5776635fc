"""The global generator's functions, which are also in `ferrule`."""

from ferrule._core.generators import get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__all__ = ["get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]
