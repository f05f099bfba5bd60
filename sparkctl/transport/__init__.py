"""A byte pipe to a host, and the client of the agent at its far end."""

from sparkctl.transport.connect import check_endpoint, open_pipe

__all__ = ["check_endpoint", "open_pipe"]
