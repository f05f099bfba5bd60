"""The places where a host keeps vLLM's files."""
