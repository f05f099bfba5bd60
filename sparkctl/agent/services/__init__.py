"""The ways that a host runs vLLM, one kind a file."""
