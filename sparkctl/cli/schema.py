"""`sparkctl schema`: a JSON Schema for editors."""

from enum import Enum
from typing import Annotated

import typer

from sparkctl.cli.output import write


class Kind(str, Enum):
    INVENTORY = "inventory"
    VARIABLES = "variables"
    PLAYBOOK = "playbook"
    PATCHSET = "patchset"


def schema(
    kind: Annotated[Kind, typer.Argument(help="`variables` is for group_vars/ and host_vars/.")],
    _as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Print the JSON Schema of a kind of file, for editors."""
    from sparkctl.starter.schemas import schema_text

    write(schema_text(kind.value))
