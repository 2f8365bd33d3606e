"""The gRPC edge: listening, decoding, encoding, and turning errors into statuses."""
