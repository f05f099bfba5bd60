"""The commands, each a short script over `deploy`."""
