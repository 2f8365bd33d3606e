"""Every kind of call at once, with cancelled calls, slow readers and killed workers.

    python -m benchmarks.mixed_soak [SECONDS]

It fails on a wrong answer, a lost charge, a fault in the server, or memory that keeps growing.
"""

import asyncio
import contextlib
import itertools
import math
import random
import statistics
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from decimal import Decimal

import numpy as np
import psutil
from scipy import optimize, special

from benchmarks.measuring import print_table
from epsilond import AsyncClient, Client, EmbeddedServer, Gaussian, Laplace, errors, events

BUDGET = "soak"
CHARGED = Laplace(epsilon=0.125, l0_sensitivity=1, linf_sensitivity=1)
# Each strays further than FURTHEST with probability below 1e-20 a value.
FAINT = (
    Laplace(epsilon=1.0, l0_sensitivity=1, linf_sensitivity=1),
    Gaussian(rho=0.5, l0_sensitivity=1, linf_sensitivity=1),
)
FURTHEST = 50
MOST_GROWTH = 1.1


class Load:
    """Each public method makes one call, and checks its answer."""

    def __init__(self, dp: AsyncClient) -> None:
        self.dp = dp
        self.request_ids = map(str, itertools.count())
        self.asked: set[str] = set()
        self.answers: dict[str, list[int]] = {}

    async def vector(self) -> None:
        # Each call has values of its own, so that an answer sent to the wrong caller shows.
        values = np.arange(random.choice([1, 1000, 200_000])) * 1e3 + random.randrange(10**9)
        noised = await self.dp.noise.add_floats(values, random.choice(FAINT))
        assert 0 < np.abs(noised.values - values).max() < FURTHEST

    async def slow_stream(self) -> None:
        batches = (np.full(50_000, 1000 * index) for index in range(40))
        index = 0
        async for noised in self.dp.noise.stream(batches, FAINT[0], integer=True):
            assert np.abs(noised.values - 1000 * index).max() < FURTHEST
            index += 1
            await asyncio.sleep(0.2)

    async def budgeted(self) -> None:
        self.asked.add(request_id := next(self.request_ids))
        noised = await self.dp.noise.add_ints(
            [0] * 8, CHARGED, budget=BUDGET, request_id=request_id
        )
        self.answers[request_id] = noised.values.tolist()

    async def table(self) -> None:
        people = random.randrange(10_000, 50_000)
        table = await self.dp.aggregation.aggregate(
            privacy_ids=np.arange(2 * people) // 2,
            keys=["a", "b"] * people,
            metrics=["users"],
            epsilon=10.0,
            delta=1e-6,
            max_groups_per_user=2,
            max_rows_per_group=1,
        )
        assert all(abs(table.groups[key]["users"].value - people) < FURTHEST for key in "ab")

    async def epsilon(self) -> None:
        sigma = random.uniform(0.5, 5)
        accountant = random.choice(["auto", "auto", "pld"])
        found = await self.dp.accounting.epsilon(
            events.Gaussian(sigma), delta=1e-6, accountant=accountant
        )
        assert 1 - 1e-9 <= found.epsilon / gaussian_epsilon(sigma, 1e-6) <= 1.01


def gaussian_epsilon(sigma: float, delta: float) -> float:
    """By the closed form of Balle and Wang (2018)."""

    def excess(epsilon: float) -> float:
        gap, shift = 0.5 / sigma, epsilon * sigma
        return special.ndtr(gap - shift) - math.exp(epsilon) * special.ndtr(-gap - shift) - delta

    return optimize.brentq(excess, 0, 100)


async def repeat(call: Callable[[], Awaitable[None]], until: float, tally: Counter[str]) -> None:
    usual = 0.01
    while (start := time.monotonic()) < until:
        is_impatient = random.random() < 0.15
        try:
            await asyncio.wait_for(call(), usual * random.random() if is_impatient else 120)
            usual = time.monotonic() - start
            tally[call.__name__] += 1
        except TimeoutError:
            assert is_impatient, f"{call.__name__} hung"
            tally["cancelled"] += 1
        except errors.Overloaded:
            tally["refused as overload"] += 1
        except errors.EpsilondError as error:
            if "the worker process died" not in error.message:
                raise
            tally["lost with a worker"] += 1
        await asyncio.sleep(0.02)


async def disturb(server: psutil.Process, until: float, tally: Counter[str]) -> list[float]:
    """Kills a worker now and then. Returns the server's memory in MiB, second by second."""
    memory = []
    while time.monotonic() < until:
        await asyncio.sleep(1)
        memory.append(server.memory_info().rss / 2**20)
        if len(memory) % 10 == 0 and (workers := server.children()):
            with contextlib.suppress(psutil.NoSuchProcess):
                random.choice(workers).kill()
                tally["workers killed"] += 1
    return memory


async def soak(server: EmbeddedServer, seconds: float) -> tuple[Load, Counter[str], list[float]]:
    tally: Counter[str] = Counter()
    until = time.monotonic() + seconds
    async with AsyncClient(server.address) as dp:
        load = Load(dp)
        calls = [load.vector, load.slow_stream, load.budgeted, load.table, load.epsilon] * 2
        memory, *_ = await asyncio.gather(
            disturb(psutil.Process(server.pid), until, tally),
            *(repeat(call, until, tally) for call in calls),
        )
    assert all(tally[call.__name__] for call in calls), tally
    return load, tally, memory


def check_charges(dp: Client, load: Load) -> None:
    """Asks again under every id. Then each must have been charged once, seen or not."""
    for request_id in load.asked:
        again = dp.noise.add_ints([0] * 8, CHARGED, budget=BUDGET, request_id=request_id)
        if request_id in load.answers:
            assert again.replayed
            assert again.values.tolist() == load.answers[request_id]
    assert dp.budgets.get(BUDGET).spent.epsilon == Decimal(CHARGED.epsilon) * len(load.asked)


def main() -> None:
    seconds = float(sys.argv[1]) if sys.argv[1:] else 600.0
    with EmbeddedServer() as server, Client(server.address) as dp:
        dp.budgets.create(BUDGET, epsilon=10**9)
        load, tally, memory = asyncio.run(soak(server, seconds))
        check_charges(dp, load)
    fifths = [statistics.median(part) for part in np.array_split(memory, 5)]
    print_table([f"In {seconds:.0f} s", "count"], sorted(tally.items()))
    print("The server's median MiB in each fifth of the run:", *map(round, fifths))
    # The first fifth is left out, since caches and the allocator are still filling.
    assert fifths[-1] <= MOST_GROWTH * fifths[1], "the server's memory grew"


if __name__ == "__main__":
    main()
