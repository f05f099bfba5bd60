"""Failures that the agent reports to the controller."""


class AgentError(Exception):
    """An operation failed for a reason that a person can act on."""


class Busy(AgentError):
    """Another attempt holds the host."""


class Superseded(AgentError):
    """The attempt no longer holds the host, or its change is no longer pending."""
