"""A byte pipe to a host, and the client of the agent at its far end."""
