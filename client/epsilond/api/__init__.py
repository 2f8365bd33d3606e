"""The methods of `Client` and `AsyncClient`, one module for each service."""
