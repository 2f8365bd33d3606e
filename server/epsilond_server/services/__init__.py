"""For each gRPC service, which use case answers which method."""
