"""Patch sets, and the pure function from pristine bytes to a release."""
