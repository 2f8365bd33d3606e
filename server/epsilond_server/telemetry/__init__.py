"""Logs, metrics and traces. None of them is ever handed a request or an answer."""
