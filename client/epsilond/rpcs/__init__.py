"""The methods of each service, with their value types. The SDK and the server share them."""
