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
    for block in _blocks(people):
        rows = block[_order(people[block], groups[block])]
        starts_person = _changes(people[rows])
        (firsts,) = (starts_person | _changes(groups[rows])).nonzero()
        # A membership is one person's run of rows in one group.
        sizes = np.diff(firsts, append=len(rows))
        is_kept = choose_at_most(np.cumsum(starts_person[firsts]), most_groups)
        candidates = rows[np.repeat(is_kept, sizes)]
        owners = np.repeat(np.arange(is_kept.sum()), sizes[is_kept])
        yield Kept(candidates[choose_at_most(owners, most_rows)], groups[rows[firsts[is_kept]]])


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
        return [np.arange(len(people))] if len(people) else []
    blocks = np.empty(len(people), np.uint16 if bits > 8 else np.uint8)
    for start in range(0, len(people), _BLOCK):
        mixed = people[start : start + _BLOCK].view(np.uint64) * _GOLDEN_RATIO
        blocks[start : start + _BLOCK] = mixed >> np.uint64(64 - bits)
    ends = np.unique(np.cumsum(np.bincount(blocks)))
    return np.split(np.argsort(blocks, kind="stable"), ends[ends > 0][:-1])


def _order(people: IntArray, groups: IntArray) -> IntArray:
    """Sorts by person and then by group. NumPy sorts numbers far faster than it sorts indexes."""
    group_bits, row_bits = int(groups.max()).bit_length(), len(people).bit_length()
    spare_bits = 63 - group_bits - row_bits
    least = int(people.min())
    if (int(people.max()) - least).bit_length() > spare_bits:
        people, least = np.unique(people, return_inverse=True)[1], 0
    pairs = (people - least) << group_bits | groups
    if int(pairs.max()).bit_length() + row_bits > 63:
        return np.argsort(pairs)
    return np.sort(pairs << row_bits | np.arange(len(pairs))) & ((1 << row_bits) - 1)


def _changes(numbers: IntArray) -> NDArray[np.bool_]:
    return np.concatenate(([True], numbers[1:] != numbers[:-1]))
