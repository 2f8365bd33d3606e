"""Each default limit, at its value and just past it, on a server whose memory is capped."""

import resource
import sys

import grpc
import numpy as np
import pytest

from epsilond import Client, EmbeddedServer, Laplace, errors, events
from epsilond.v1 import noise_pb2, noise_pb2_grpc
from tests.fuzz.requests import LAPLACE

MEBIBYTE = 2**20
MEMORY_CAP = 2048 * MEBIBYTE
NOISE = Laplace(epsilon=1.0, l0_sensitivity=1, linf_sensitivity=1)
STEP = events.Gaussian(100.0)


@pytest.fixture(scope="module")
def server():
    with EmbeddedServer() as running:
        if sys.platform == "linux":
            resource.prlimit(running.pid, resource.RLIMIT_DATA, (MEMORY_CAP, -1))
        yield running


@pytest.fixture(scope="module")
def dp(server):
    with Client(server.address, timeout=90) as client:
        client.budgets.create("monthly", epsilon=10, delta=0, per_window=True)
        yield client


def levels(count):
    return STEP if count == 1 else events.Repeated(levels(count - 1), 1)


def price(dp, event, **options):
    return dp.accounting.epsilon(event, delta=1e-5, **options)


def group(size):
    return events.dp_sgd(noise_multiplier=50, sampling_probability=1e-3, steps=10, group_size=size)


def rows(dp, count):
    return dp.aggregation.aggregate(
        privacy_ids=np.arange(count) // 10,
        keys=np.arange(count) % 3,
        metrics=["count"],
        epsilon=1.0,
        delta=1e-6,
        max_groups_per_user=3,
        max_rows_per_group=4,
    )


LIMITS = {
    "values": (4_000_000, lambda dp, n: dp.noise.add_floats(np.zeros(n), NOISE)),
    "intervals": (4_000_000, lambda dp, n: dp.noise.confidence_intervals(np.zeros(n), NOISE)),
    "rows": (20_000_000, rows),
    "levels": (32, lambda dp, n: price(dp, levels(n))),
    "nodes": (10_000, lambda dp, n: price(dp, events.Composed([STEP] * (n - 1)))),
    "repeats": (10**12, lambda dp, n: price(dp, events.Repeated(STEP, n))),
    "group": (1024, lambda dp, n: price(dp, group(n))),
    "orders": (
        2048,
        lambda dp, n: price(dp, STEP, accountant="rdp", orders=np.linspace(2, 500, n)),
    ),
    "points": (
        256,
        lambda dp, n: dp.accounting.privacy_curve(STEP, deltas=np.geomspace(1e-9, 1e-3, n)),
    ),
    "windows": (
        1000,
        lambda dp, n: dp.noise.add_ints(
            [1], NOISE, budget="monthly", windows=[str(day) for day in range(n)]
        ),
    ),
}
SLOW = {"rows"}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.system] * (n in SLOW)) for n in LIMITS]
)
def test_a_request_is_answered_at_the_limit_and_refused_past_it(dp, name):
    most, call = LIMITS[name]
    call(dp, most)
    with pytest.raises(errors.LimitExceeded, match=f"{most:,}"):
        call(dp, most + 1)


@pytest.mark.system
def test_a_message_is_read_at_the_limit_and_refused_past_it(server):
    def histogram(size):
        request = noise_pb2.ReleaseHistogramRequest(
            mechanism=LAPLACE, keys=["k" * (size - 100)], ints={"values": [1]}, threshold_delta=0.0
        )
        request.keys[0] += "k" * (size - request.ByteSize())
        assert request.ByteSize() == size
        return request

    with grpc.insecure_channel(server.address) as channel:
        release = noise_pb2_grpc.NoiseServiceStub(channel).ReleaseHistogram
        with pytest.raises(grpc.RpcError, match="threshold_delta"):
            release(histogram(64 * MEBIBYTE))
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            release(histogram(64 * MEBIBYTE + 1))
