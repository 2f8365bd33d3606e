"""The characteristic function of a tilted sum of losses, with a bound on its round-off."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from epsilond_backends.accountants.tight.atoms import Atoms
from epsilond_backends.accountants.tight.rounding import SLACK, TINY, UNIT, Floats

Complexes = NDArray[np.complex128]
_BLOCK = 2**18


@dataclass(frozen=True)
class Spectrum:
    """E[exp((tilt + iω)·(loss - centre))] is exp(log_scale)·(size·exp(i·phase) ± error).

    The loss is that of atoms whose masses and losses were rounded further to their own side.
    """

    centre: float
    log_scale: float
    sizes: Floats
    phases: Floats
    errors: Floats


def spectrum(atoms: Atoms, tilt: float, spacing: float, count: int) -> Spectrum:
    """Evaluate the atoms, without the Gaussian, at the first `count` multiples of `spacing`."""
    side = 1 if atoms.is_upper else -1
    starts, sizes, runs = atoms.starts, atoms.sizes, atoms.runs

    # Centred on its tilted mean, a step's phases are small, and so are their errors.
    weights = _weights(atoms, atoms.log_masses + tilt * atoms.losses)[0]
    means = np.add.reduceat(weights * atoms.losses, starts) / np.add.reduceat(weights, starts)
    offsets = atoms.losses - np.repeat(means, sizes)
    offsets += side * SLACK * np.abs(offsets)
    lift = tilt * offsets
    weights, tops = _weights(
        atoms, atoms.log_masses + lift + side * SLACK * (np.abs(atoms.log_masses) + np.abs(lift))
    )

    frequencies = spacing * np.arange(count)
    log_sizes, phases, log_margins = np.zeros((3, count))
    totals = np.empty(len(runs))
    for step, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        own = slice(start, start + size)
        totals[step] = math.fsum(weights[own].tolist())
        shares = weights[own] / totals[step]
        change = _characteristic_less_one(shares, spacing * offsets[own], count)
        spread = float(shares @ np.abs(offsets[own])) + TINY * float(np.abs(offsets[own]).max())
        error = UNIT * (4 * size + 8 * len(runs) + 512) * spread * frequencies + size * TINY
        real, imaginary = change.real, change.imag
        square = np.maximum((1 + real) ** 2 + imaginary**2, 1e-300)
        near_one = np.log1p(real * (2 + real) + imaginary**2)
        log_sizes += runs[step] / 2 * np.where(square > 0.5, near_one, np.log(square))
        phases += runs[step] * np.arctan2(imaginary, 1 + real)
        log_margins += runs[step] * np.log1p(error / np.sqrt(square))

    scales = tops + np.log(totals) + side * SLACK * (2 + np.abs(tops))
    errors = np.exp(log_sizes + log_margins) * (SLACK - np.expm1(-log_margins)) + 1e-140
    centre, log_scale = _total(runs * means, side), _total(runs * scales, side)
    return Spectrum(centre, log_scale, np.exp(log_sizes), phases, errors)


def _weights(atoms: Atoms, logs: Floats) -> tuple[Floats, Floats]:
    """exp(logs) relative to each step's largest, and the logs of those."""
    tops = np.maximum.reduceat(logs, atoms.starts)
    relative = logs - np.repeat(tops, atoms.sizes)
    return np.exp(relative * (1 - SLACK if atoms.is_upper else 1 + SLACK)), tops


def _total(terms: Floats, side: int) -> float:
    return float(terms.sum() + side * (SLACK + UNIT * len(terms)) * np.abs(terms).sum())


def _characteristic_less_one(shares: Floats, angles: Floats, count: int) -> Complexes:
    """Σ share·(exp(ik·angle) - 1) for each k below `count`.

    Writing k as row·width + column turns the sum into one matrix product, with few sines.
    """
    width = 1 << (count.bit_length() // 2)
    rows = -(-count // width)
    total = np.zeros((rows, width), complex)
    block = _BLOCK // (rows + width)
    for start in range(0, len(shares), block):
        part = slice(start, start + block)
        fine = _turns_less_one(angles[part], width)
        coarse = _turns_less_one(angles[part] * width, rows)
        total += (fine * shares[part]).sum(axis=1)
        fine += 1
        total += (coarse * shares[part]) @ fine.T
    return total.ravel()[:count]


def _turns_less_one(angles: Floats, count: int) -> Complexes:
    """exp(ik·angle) - 1, with a row for each k below `count`. Small results stay precise."""
    doublings = (count - 1).bit_length()
    halves = np.multiply.outer(np.exp2(np.arange(doublings) - 1.0), angles)
    sines = np.sin(halves)
    leaps = 2 * sines * (1j * np.cos(halves) - sines)
    turns = np.zeros((count, len(angles)), complex)
    for doubling, leap in enumerate(leaps):
        known = 1 << doubling
        fresh = turns[known : 2 * known]
        np.multiply(turns[: len(fresh)], 1 + leap, out=fresh)
        fresh += leap
    return turns
