"""The methods of NoiseService."""

from typing import Any

from epsilond.v1 import noise_pb2
from epsilond.values import noise, selection
from epsilond.values.backends import Backends, BackendsRequest
from epsilond.wire.rpc import Rpc

SERVICE = noise_pb2.DESCRIPTOR.services_by_name["NoiseService"]

ADD_NOISE: Rpc[noise.NoiseRequest, noise.Noised[Any]] = Rpc(
    SERVICE, "AddNoise", noise.NoiseRequest, noise.Noised
)
STREAM_NOISE: Rpc[noise.NoiseRequest, noise.Noised[Any]] = Rpc(
    SERVICE, "StreamNoise", noise.NoiseRequest, noise.Noised
)
RELEASE_HISTOGRAM = Rpc(SERVICE, "ReleaseHistogram", noise.HistogramRequest, noise.Histogram)
SELECT_KEYS = Rpc(SERVICE, "SelectKeys", selection.KeysRequest, selection.SelectedKeys)
SELECT_TOP = Rpc(SERVICE, "SelectTop", selection.TopRequest, selection.SelectedTop)
GET_KEEP_PROBABILITY = Rpc(
    SERVICE, "GetKeepProbability", selection.KeepProbabilityRequest, selection.KeepProbability
)
GET_COUNT_NEEDED = Rpc(
    SERVICE, "GetCountNeeded", selection.CountNeededRequest, selection.CountNeeded
)
GET_THRESHOLD = Rpc(SERVICE, "GetThreshold", noise.ThresholdRequest, noise.Threshold)
GET_DELTA_FOR_THRESHOLD = Rpc(
    SERVICE, "GetDeltaForThreshold", noise.ThresholdDeltaRequest, noise.ThresholdDelta
)
GET_CONFIDENCE_INTERVALS = Rpc(
    SERVICE, "GetConfidenceIntervals", noise.IntervalsRequest, noise.Intervals
)
DESCRIBE_MECHANISM = Rpc(SERVICE, "DescribeMechanism", noise.MechanismRequest, noise.Description)
LIST_BACKENDS = Rpc(SERVICE, "ListBackends", BackendsRequest, Backends)
