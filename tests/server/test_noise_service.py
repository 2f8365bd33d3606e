"""NoiseService as another language sees it: generated stubs, and none of the SDK's checks."""

import math

import grpc
import numpy as np
import pytest
from google.rpc.error_details_pb2 import BadRequest
from grpc_status import rpc_status

from epsilond import Client, Laplace, errors
from epsilond.v1 import noise_pb2 as pb
from epsilond.v1 import noise_pb2_grpc
from tests.support.statistics import assert_rate
from tests.support.wire import refused

MECHANISM = {"backend": "laplace", "epsilon": 1, "l0_sensitivity": 1, "linf_sensitivity": 1}
LAPLACE = Laplace(**MECHANISM)
ONE = {"values": [1]}


@pytest.fixture
def stub(channel):
    return noise_pb2_grpc.NoiseServiceStub(channel)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("epsilon", v) for v in (None, 0, math.nextafter(2**-50, 0), math.inf, math.nan)],
        *[("delta", v) for v in (1e-9, -1e-9, math.nan)],
        *[("l0_sensitivity", v) for v in (None, 0, -1)],
        *[("linf_sensitivity", v) for v in (None, 0, -1, math.inf, math.nan, 1e300, 1e-300)],
        ("rho", 1),
        ("l2_sensitivity", 1),
        ("backend", ""),
        ("backend", "lapalce"),
        ("options", {"seed": "1"}),
    ],
)
def test_a_bad_mechanism_is_refused_by_its_field(stub, field, value):
    with refused(f"mechanism.{field}"):
        stub.AddNoise(pb.AddNoiseRequest(mechanism=MECHANISM | {field: value}, floats=ONE))


@pytest.mark.parametrize("value", [None, 0, 1, -0.5, math.nan])
def test_a_threshold_delta_must_be_strictly_between_0_and_1(stub, value):
    request = pb.GetThresholdRequest(mechanism=MECHANISM, threshold_delta=value, integer=False)
    with refused("threshold_delta"):
        stub.GetThreshold(request)


def test_nothing_unset_is_read_as_zero(stub):
    with refused("integer"):
        stub.GetThreshold(pb.GetThresholdRequest(mechanism=MECHANISM, threshold_delta=0.1))
    with refused("threshold"):
        stub.GetDeltaForThreshold(pb.GetDeltaForThresholdRequest(mechanism=MECHANISM))
    with refused("values"):
        stub.AddNoise(pb.AddNoiseRequest(mechanism=MECHANISM))
    with refused("mechanism"):
        stub.AddNoise(pb.AddNoiseRequest(floats=ONE))
    with refused("spend.budget"):
        stub.AddNoise(pb.AddNoiseRequest(mechanism=MECHANISM, floats=ONE, spend={}))


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_value_that_is_not_finite_is_refused_without_showing_any(stub, value):
    with refused("values") as detail:
        stub.AddNoise(pb.AddNoiseRequest(mechanism=MECHANISM, floats={"values": [4242.5, value]}))
    assert detail.message == "must all be finite"


def test_a_refusal_carries_the_standard_bad_request(stub):
    with pytest.raises(grpc.RpcError) as caught:
        stub.DescribeMechanism(pb.DescribeMechanismRequest(mechanism=MECHANISM | {"epsilon": -1}))
    standard = BadRequest()
    assert rpc_status.from_call(caught.value).details[1].Unpack(standard)
    (violation,) = standard.field_violations
    assert violation.field == "mechanism.epsilon"
    assert violation.description == "must be at least 2^-50, got -1.0"


def test_a_field_from_a_newer_client_is_refused(stub):
    request = pb.AddNoiseRequest(mechanism=MECHANISM, floats=ONE)
    request.mechanism.MergeFromString(b"\xf8\x07\x01")
    with refused("mechanism") as detail:
        stub.AddNoise(request)
    assert "number 127" in detail.message


def test_bytes_that_are_no_message_are_refused(channel):
    with refused():
        channel.unary_unary("/epsilond.v1.NoiseService/AddNoise")(b"\xff\xff\xff")


def test_each_message_of_a_stream_is_its_own_request_until_one_is_refused(stub):
    exact = MECHANISM | {"epsilon": 1000}
    answers = stub.StreamNoise(
        iter(
            [
                pb.StreamNoiseRequest(mechanism=exact, ints={"values": [2**62 + 1]}),
                pb.StreamNoiseRequest(mechanism=MECHANISM, floats={"values": [1, 2]}),
                pb.StreamNoiseRequest(mechanism=MECHANISM, ints={}),
                pb.StreamNoiseRequest(floats=ONE),
            ]
        )
    )
    assert next(answers).ints.values == [2**62 + 1]
    assert len(next(answers).floats.values) == 2
    assert next(answers).WhichOneof("values") == "ints"
    with refused("mechanism"):
        next(answers)


@pytest.mark.parametrize("integer", [False, True])
def test_a_histogram_has_only_passing_keys_sorted_with_their_intervals(dp, integer):
    totals = {"é": 3000, "b": 1000, "alone": 1, "Z": 2000, "": 4000}
    got = dp.noise.release_histogram(
        totals, list(totals.values()), LAPLACE, threshold_delta=1e-12, alpha=1e-12, integer=integer
    )
    truth = [4000, 2000, 1000, 3000]
    assert got.keys == ["", "Z", "b", "é"]
    assert got.values.dtype == (np.int64 if integer else np.float64)
    assert (got.lower <= truth).all()
    assert (got.upper >= truth).all()
    assert got.upper - got.values == pytest.approx([28 if integer else math.log(1e12)] * 4)
    assert got.threshold == dp.noise.threshold(LAPLACE, threshold_delta=1e-12, integer=integer)


@pytest.mark.parametrize(("integer", "rate"), [(False, 0.1), (True, math.exp(-2.5) / 2)])
def test_a_key_of_one_person_passes_at_the_stated_rate(dp, integer, rate):
    keys = [str(key) for key in range(50_000)]
    got = dp.noise.release_histogram(
        keys, [1] * len(keys), LAPLACE, threshold_delta=0.1, integer=integer
    )
    assert_rate(len(got.keys), len(keys), rate)
    assert got.values.min() >= got.threshold


def test_an_empty_histogram_is_released_empty(dp):
    got = dp.noise.release_histogram([], [], LAPLACE, threshold_delta=1e-6, integer=True)
    assert (got.keys, got.values.tolist(), got.lower.dtype) == ([], [], np.int64)


@pytest.mark.parametrize(
    ("keys", "field"), [(["secret", "secret"], "keys"), (["secret"], "values")]
)
def test_a_malformed_histogram_is_refused_without_showing_a_key(stub, keys, field):
    request = pb.ReleaseHistogramRequest(
        mechanism=MECHANISM, keys=keys, ints={"values": [1, 2]}, threshold_delta=0.1
    )
    with refused(field) as detail:
        stub.ReleaseHistogram(request)
    assert "secret" not in str(detail)


def test_limits_hold_exactly_and_name_their_setting():
    with Client.embedded(max_values=100, max_message_bytes=2000, ledger="none") as dp:
        assert len(dp.noise.add_floats(np.zeros(100), LAPLACE).values) == 100
        with pytest.raises(errors.LimitExceeded, match="at most 100 values") as caught:
            dp.noise.add_floats(np.zeros(101), LAPLACE)
        assert caught.value.details["limit"] == "max_values"
        with pytest.raises(errors.LimitExceeded, match="max_message_bytes"):
            dp.noise.add_floats(np.zeros(300), LAPLACE)
        # No key would pass, but the refusal must not depend on that.
        with pytest.raises(errors.LimitExceeded, match="bytes in an answer"):
            dp.noise.release_histogram(
                map(str, range(90)), np.zeros(90), LAPLACE, threshold_delta=1e-12
            )


def test_the_largest_vector_fits_in_one_call(dp):
    assert dp.noise.add_ints(np.zeros(4_000_000, int), LAPLACE).values.shape == (4_000_000,)
