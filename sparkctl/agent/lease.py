"""Who holds the host, and until when. Time is counted from boot, so the clock may jump."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from . import wire
from .errors import Busy, Superseded
from .procfs import boot_id
from .store import locked


def uptime() -> float:
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


@dataclass(frozen=True)
class Claim:
    attempt: str
    holder: str
    seconds: float
    connection: str = ""
    """New for each link, so that requests which were stuck in an old link are turned away."""
    host: str = ""
    """What the inventory calls this install."""


@dataclass(frozen=True)
class Lease:
    claim: Claim
    since: float
    boot_id: str
    deadline: float

    def seconds_left(self) -> float:
        return max(0, self.deadline - uptime()) if self.boot_id == boot_id() else 0

    def describe(self) -> str:
        since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(self.since))
        return (
            f"held by {self.claim.holder} since {since}; "
            f"unless renewed, the lease lapses in {self.seconds_left():.0f} s"
        )


class LeaseFile:
    """Has a lock of its own, so that a slow stop never delays a renewal."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "lease.json"

    def read(self) -> Lease | None:
        try:
            lease: Lease = wire.decode(Lease, json.loads(self._path.read_bytes()))
        except (FileNotFoundError, ValueError):
            return None  # only a power cut tears it, and that ends a lease anyway
        return lease if lease.boot_id == boot_id() else None

    def live(self) -> Lease | None:
        lease = self.read()
        return lease if lease and lease.seconds_left() else None

    def take(self, claim: Claim) -> bool:
        """Returns whether the attempt has held the host without a break."""
        with self._locked() as lease:
            ours = lease if lease and lease.claim.attempt == claim.attempt else None
            if lease and not ours and lease.seconds_left():
                raise Busy(lease.describe())
            if ours and ours.claim.host != claim.host:
                raise Busy(
                    f"{claim.host} and {ours.claim.host} are one install, with its state in "
                    f"{self._path.parent}; list it once, or give each its own vllm_python"
                )
            since = ours.since if ours else time.time()
            self._write(Lease(claim, since, boot_id(), uptime() + claim.seconds))
            return ours is not None

    def check(self, claim: Claim | None) -> Lease:
        lease = self.read()
        if lease is None or lease.claim != claim:
            raise Superseded("the lease lapsed, so this attempt no longer holds the host")
        return lease

    def renew(self, claim: Claim) -> None:
        with self._locked():
            self._write(replace(self.check(claim), deadline=uptime() + claim.seconds))

    def release(self, claim: Claim) -> None:
        with self._locked() as lease:
            if lease and lease.claim == claim:
                self._path.unlink()

    def end_if_lapsed(self) -> bool:
        """After True, no late renewal can bring the lease back."""
        with self._locked() as lease:
            if lease and lease.seconds_left():
                return False
            self._path.unlink(missing_ok=True)
            return True

    @contextmanager
    def _locked(self) -> Iterator[Lease | None]:
        with locked(self._path.with_suffix(".lock"), patience=30):
            yield self.read()

    def _write(self, lease: Lease) -> None:
        draft = self._path.with_suffix(".draft")
        draft.write_bytes(wire.dumps(lease))
        os.replace(draft, self._path)
