"""Finds the servers on a host and reads how they were started, for `doctor` and `adopt`."""
