"""`sparkctl doctor`: whether sparkctl can work on each host, and what already serves there."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from sparkctl.cli import options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.views.layout import show_prose
from sparkctl.errors import Exit

if TYPE_CHECKING:
    from sparkctl.doctor import Report

_STYLES = {"ok": "", "warn": "yellow", "fail": "red"}


def doctor(
    hosts: options.Hosts = None,
    sources: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    as_json: options.Json = False,
) -> None:
    """Check each host, and find the vLLM servers on it.

    For a server that the inventory lacks, it prints the lines to add.
    """
    from sparkctl.doctor import diagnose
    from sparkctl.doctor.suggestions import inventory_lines
    from sparkctl.inventory import is_host_list, load_inventory

    if hosts and is_host_list(hosts, sources or (), Path()):
        sources, hosts = [hosts], None
    inventory = load_inventory(sources or (), Path(), extra_vars or ())
    targets = [
        inventory.target(host) for host in inventory.select("all" if hosts is None else hosts)
    ]
    reports = []
    for report in diagnose(targets):
        reports.append(report)
        if not as_json:
            _print_report(report)
    lines = inventory_lines(targets, reports)
    ok = all(report.ok for report in reports)
    if as_json:
        entries = {report.host: _entry(report) for report in reports}
        print_json({"ok": ok, "hosts": entries, "inventory": lines})
    elif lines:
        say("# For inventory/hosts.yml:", "bold")
        say(lines.rstrip())
    if any(report.met_a_bug for report in reports):
        raise typer.Exit(Exit.BUG)
    if not ok:
        raise typer.Exit(Exit.REFUSED)


def _entry(report: "Report") -> dict[str, object]:
    return {
        "ok": report.ok,
        "checks": [asdict(finding) for finding in report.findings],
        "servers": [asdict(server) for server in report.servers],
    }


def _print_report(report: "Report") -> None:
    say(report.host, "bold")
    for finding in report.findings:
        _print_row(finding.state, finding.check, [finding.detail, finding.hint])
    for server in report.servers:
        if not server.in_inventory:
            _print_row("found", "server", [server.summary, *server.notes])
    say()


def _print_row(state: str, name: str, texts: list[str]) -> None:
    style = _STYLES.get(state, "cyan")
    lines = [line for text in texts for line in text.splitlines()]
    show_prose([(f"  {state:<6}{name:<12}", style)], "\n".join(lines), style)
