"""The value types that the SDK, the server and the backends share. Each validates itself."""
