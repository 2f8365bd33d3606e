"""The interfaces that a backend implements, and the built-in backends."""
