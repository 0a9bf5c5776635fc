"""Jobs that fetch rows from the ranks that own them, and take gradients back."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ferrule._backends.base import HostArray
from ferrule.distributed._world import World


class Lookup(NamedTuple):
    """What one rank asked for in a batch, and what it was asked for."""

    batch: HostArray
    places: HostArray  # of each of the batch's integers in `rows`
    rows: HostArray  # the distinct ones, by owner
    counts: HostArray  # of those, from each rank
    asked: HostArray  # rows of this rank's shard, by who wants them
    asked_counts: HostArray
    sent: HostArray  # their values, as they went out


def _rank_of_each(counts: HostArray) -> HostArray:
    return np.arange(len(counts)).repeat(counts)


def fetch(world: World, doing: str, shard: HostArray, index: HostArray) -> Lookup:
    distinct, places = np.unique(index, return_inverse=True)
    own_rows, owners = np.divmod(distinct, world.size)
    order, counts = owners.argsort(kind="stable"), np.bincount(owners, minlength=world.size)
    world.meet(doing)
    asked, asked_counts = world.exchange(own_rows[order], counts)
    rows, _ = world.exchange(sent := shard[asked], asked_counts)
    return Lookup(index, order.argsort()[places], rows, counts, asked, asked_counts, sent)


def refresh(world: World, shard: HostArray, lookup: Lookup) -> Lookup:
    """Sends again each row whose bits are not those that went out, whatever has written to it."""
    now, bits = shard[lookup.asked], f"u{shard.itemsize}"
    changed = np.flatnonzero((now.view(bits) != lookup.sent.view(bits)).any(1))
    askers = _rank_of_each(lookup.asked_counts)[changed]
    counts = np.bincount(askers, minlength=world.size)
    starts = lookup.asked_counts.cumsum() - lookup.asked_counts
    places, counts_in = world.exchange(changed - starts[askers], counts)
    places += (lookup.counts.cumsum() - lookup.counts)[_rank_of_each(counts_in)]
    lookup.rows[places] = world.exchange(now[changed], counts)[0]
    return lookup


def give_back(
    world: World, doing: str, lookup: Lookup, grads: HostArray, samples: float
) -> tuple[HostArray, HostArray, HostArray]:
    """Gives rows of this rank's shard, a gradient for each, and its weight in the mean."""
    (weights,) = world.meet(doing, samples)
    received, counts = world.exchange(grads, lookup.counts)
    shares = (weights / (weights.sum() or 1)).repeat(counts)
    counted = shares > 0  # Even the NaN of a batch with no weight must count for nothing.
    return lookup.asked[counted], received[counted], shares[counted]
