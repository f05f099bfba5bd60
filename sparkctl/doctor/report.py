"""What the doctor has to say about one host."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Finding:
    check: str
    state: Literal["ok", "warn", "fail"]
    detail: str
    hint: str = ""


@dataclass(frozen=True)
class Suggestion:
    """A server that runs on the host, and the inventory's variables for it."""

    summary: str
    variables: dict[str, Any]
    """Empty when too little could be found out."""
    notes: list[str]
    in_inventory: bool = False


@dataclass(frozen=True)
class Report:
    host: str
    findings: list[Finding]
    servers: list[Suggestion] = field(default_factory=list)
    met_a_bug: bool = False

    @property
    def ok(self) -> bool:
        return all(finding.state != "fail" for finding in self.findings)
