"""From the options that every fleet command has to the hosts that they mean."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sparkctl.api import Selection


def selection(
    playbook: Path | None,
    hosts: str | None,
    inventory: list[str] | None,
    extra_vars: list[str] | None,
    forks: int | None,
) -> "Selection":
    from sparkctl.api import Selection

    return Selection(
        playbook=playbook,
        hosts=hosts,
        inventory=inventory or (),
        extra_vars=extra_vars or (),
        forks=forks,
    )
