"""How value types and errors travel. The SDK and the server both use this."""
