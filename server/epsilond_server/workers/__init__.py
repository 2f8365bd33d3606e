"""Processes that run slow jobs, so that the server can kill one and never waits on one."""
