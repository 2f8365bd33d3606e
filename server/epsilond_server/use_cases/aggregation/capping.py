"""Caps what each person adds, by uniform choices that are independent from person to person."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from epsilond.values.arrays import IntArray
from epsilond_backends.sampling import uniform

# Work arrays of about this many rows stay in the processor's cache.
_BLOCK = 32_768
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, repr=False, eq=False)
class Kept:
    rows: IntArray
    """The indexes of the rows that are kept."""
    memberships: IntArray
    """A group for each person who is kept in it."""


def cap(people: IntArray, groups: IntArray, *, most_groups: int, most_rows: int) -> Iterator[Kept]:
    """What is kept, a block of people at a time. Groups are indexes below 2^31."""
    for rows in _blocks(people):
        persons = np.unique(people[rows], return_inverse=True)[1]
        pairs, pair_of_row = np.unique(persons << 31 | groups[rows], return_inverse=True)
        kept_pairs = choose_at_most(pairs >> 31, most_groups)
        candidates = kept_pairs[pair_of_row]
        kept_rows = choose_at_most(pair_of_row[candidates], most_rows)
        yield Kept(rows[candidates][kept_rows], pairs[kept_pairs] & (2**31 - 1))


def choose_at_most(owners: IntArray, most: int) -> NDArray[np.bool_]:
    """Marks `most` items of each owner, or all if there are no more. Owners are small indexes.

    Each item draws a ticket, and the lowest tickets win. If a tie leaves any owner's winners open,
    all draw again. That treats an owner's items alike, so every choice of them is equally likely,
    and the event that it conditions on is a product over owners, so they stay independent.
    """
    sizes = np.bincount(owners)
    (crowded,) = (sizes > most).nonzero()
    if not len(crowded):
        return np.ones(len(owners), bool)
    first_losers = (np.cumsum(sizes) - sizes)[crowded] + most
    owner_bits = len(sizes).bit_length()
    while True:
        draws = (uniform.words(np.uint64, len(owners)) >> np.uint64(owner_bits + 2)).view(np.int64)
        tickets = owners << (62 - owner_bits) | draws
        ranked = np.sort(tickets)
        if (ranked[first_losers - 1] < ranked[first_losers]).all():
            cutoffs = np.full(len(sizes), 2**62)
            cutoffs[crowded] = ranked[first_losers]
            return tickets < cutoffs[owners]


def _blocks(people: IntArray) -> list[IntArray]:
    """Splits the rows so that each person's stay together. Who shares a block changes nothing."""
    bits = min((len(people) // _BLOCK).bit_length(), 16)
    if not bits:
        return [np.arange(len(people))]
    blocks = np.empty(len(people), np.uint16 if bits > 8 else np.uint8)
    for start in range(0, len(people), _BLOCK):
        mixed = people[start : start + _BLOCK].view(np.uint64) * _GOLDEN_RATIO
        blocks[start : start + _BLOCK] = mixed >> np.uint64(64 - bits)
    ends = np.cumsum(np.bincount(blocks))
    return np.split(np.argsort(blocks, kind="stable"), ends[:-1])
