"""Carries a patch set from one version of vLLM to another."""
