"""The methods of AggregationService."""

from epsilond.v1 import aggregation_pb2
from epsilond.values.aggregation import PreviewRequest, UploadMessage
from epsilond.values.tables import Preview, Table
from epsilond.wire.rpc import Rpc

SERVICE = aggregation_pb2.DESCRIPTOR.services_by_name["AggregationService"]

AGGREGATE = Rpc(SERVICE, "Aggregate", UploadMessage, Table)
PREVIEW_AGGREGATION = Rpc(SERVICE, "PreviewAggregation", PreviewRequest, Preview)
