"""What the server does, in plain Python. Nothing here knows of gRPC or protobuf."""
