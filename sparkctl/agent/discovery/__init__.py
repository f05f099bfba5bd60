"""Looks round a host for `sparkctl doctor`. It changes nothing, and connects to nothing."""
