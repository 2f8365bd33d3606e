"""A kubelet's gRPC probe, with no TLS and no token: `probe.py ADDRESS SERVICE SECONDS`."""

import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc


def status(address, service, seconds):
    # A connection of its own each time, as the kubelet makes.
    with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        request = health_pb2.HealthCheckRequest(service=service)
        try:
            answer = health_pb2_grpc.HealthStub(channel).Check(request, timeout=float(seconds))
        except grpc.RpcError as failure:
            return failure.code().name
    return health_pb2.HealthCheckResponse.ServingStatus.Name(answer.status)


if __name__ == "__main__":
    print(status(*sys.argv[1:]))
