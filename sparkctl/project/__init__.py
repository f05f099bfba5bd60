"""A project's playbooks, and the hosts that a command selects."""
