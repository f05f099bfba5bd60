"""`sparkctl hosts`: what the inventory and a pattern come to, without contacting anything."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparkctl.cli import completion, options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.views.layout import show_columns
from sparkctl.errors import BadInput
from sparkctl.text import counted

if TYPE_CHECKING:
    from sparkctl.inventory import Host, Inventory

_HEADINGS = ("HOST", "ADDRESS", "SERVICE", "CLUSTER", "GROUPS")
_NONE = "The inventory has no hosts. Add yours to it, or run `sparkctl sandbox up`."


def hosts(
    pattern: Annotated[
        str | None,
        typer.Argument(
            metavar="PATTERN",
            help="The same as --hosts.",
            show_default=False,
            autocompletion=completion.hosts,
        ),
    ] = None,
    limit: options.Hosts = None,
    sources: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    as_json: options.Json = False,
) -> None:
    """List the hosts that a pattern matches."""
    from sparkctl.inventory import is_host_list, load_inventory

    if pattern is not None and limit is not None:
        raise BadInput("the pattern is given twice", "Use the argument or --hosts, not both.")
    pattern = limit if pattern is None else pattern
    if pattern and is_host_list(pattern, sources or (), Path()):
        sources, pattern = [pattern], None
    inventory = load_inventory(sources or (), Path(), extra_vars or ())
    matched = inventory.hosts.values() if pattern is None else inventory.select(pattern)
    if as_json:
        entries = {h.name: {"groups": h.groups, "vars": inventory.shown_vars(h)} for h in matched}
        print_json({"hosts": entries})
    else:
        rows = [[(text, "") for text in _row(inventory, host)] for host in matched]
        show_columns(_HEADINGS, rows)
        say(counted(len(rows), "host") if rows else _NONE, "dim", stderr=True)


def _row(inventory: "Inventory", host: "Host") -> tuple[str, ...]:
    shown = inventory.shown_vars(host)
    service, cluster = shown.get("vllm_service"), shown.get("vllm_cluster")
    return (
        host.name,
        _address(host.name, shown),
        str((service.get("kind") if isinstance(service, dict) else service) or "-"),
        f"{cluster} rank {shown.get('vllm_rank', 0)}" if cluster else "-",
        ", ".join(host.groups),
    )


def _address(name: str, shown: dict[str, Any]) -> str:
    if shown.get("ansible_connection") == "local":
        return "local"
    user, host, port = (
        shown.get(f"ansible_ssh_{part}") or shown.get(f"ansible_{part}")
        for part in ("user", "host", "port")
    )
    address = str(host or name)
    if user and "@" not in address:
        address = f"{user}@{address}"
    return f"{address}:{port}" if port else address
