"""`history`: the releases that each host has committed, with their evidence."""

import json
from dataclasses import dataclass

from sparkctl import checks
from sparkctl.agent.host import Host
from sparkctl.agent.state import Record
from sparkctl.checks import Verdict
from sparkctl.deploy.link import Link
from sparkctl.transport.client import HostError


@dataclass(frozen=True)
class Entry:
    release: str
    action: str
    by: str
    committed_at: float
    vllm_version: str
    patchsets: tuple[str, ...]
    files: tuple[str, ...]
    checks: tuple[Verdict, ...]


@dataclass(frozen=True)
class History:
    releases: list[Entry]
    """Newest first."""


def read_history(link: Link) -> History:
    return History([_entry(link, record) for record in reversed(link.survey.state.history)])


def stored_evidence(link: Link, record: Record | None) -> "checks.Evidence | None":
    """Damaged evidence is no baseline, and must not stand in the way of a rollback."""
    if record is None or record.evidence is None:
        return None
    try:
        stored = link.call(Host.blobs, [record.evidence])[record.evidence]
        return checks.Evidence.load(json.loads(stored))
    except (HostError, ValueError) as error:
        link.run.warn([link.name], f"the evidence of {record.change.release.id} is lost: {error}")
        return None


def _entry(link: Link, record: Record) -> Entry:
    change, evidence = record.change, stored_evidence(link, record)
    return Entry(
        release=change.release.id,
        action=change.action,
        by=change.by,
        committed_at=record.committed_at,
        vllm_version=change.identity.rpartition(":")[0],
        patchsets=change.release.patchsets,
        files=tuple(move.path for move in change.release.files),
        checks=evidence.verdicts if evidence else (),
    )
