"""Draws docs/rollback.svg: the terminal after a real rollout of a patch that kills the cache.

    python -m scripts.picture [ARGUMENTS OF `sparkctl sandbox up`]

Run it in the checkout, with the `dev` extra installed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from html import escape
from itertools import groupby
from pathlib import Path

from tests.support.terminal import Screen, Terminal

CHECKOUT = Path(__file__).parents[1]
SPARKCTL = [sys.executable, "-m", "sparkctl"]
SHOWN = ["rollout", "playbooks/faulty.yml"]
COLUMNS, ROWS = 96, 60

CELL, LINE, MARGIN = 8.4, 20, 20
COLOURS = {
    "default": "#dfe5ec",
    "faint": "#8d98a7",
    "red": "#ff8a80",
    "green": "#6fdc8c",
    "brown": "#f2cc60",
    "cyan": "#6cd4e8",
}
FONTS = "ui-monospace,SFMono-Regular,Menlo,Consolas,'DejaVu Sans Mono',monospace"
TITLE = "sparkctl rolls back a patch that kills the prefix cache, and never touches the second host"


def roll_out_the_faulty_patch(project: Path, sandbox_arguments: list[str]) -> Screen:
    shutil.copytree(CHECKOUT / "scripts/demo-project", project, dirs_exist_ok=True)
    shutil.copy(CHECKOUT / "playbooks/site.yml", project / "playbooks")
    os.environ["ANSIBLE_INVENTORY"] = str(project / "inventory")
    try:
        subprocess.run([*SPARKCTL, "sandbox", "up", *sandbox_arguments], cwd=project, check=True)
        subprocess.run([*SPARKCTL, "rollout"], cwd=project, check=True)
        with closing(Terminal([*SPARKCTL, *SHOWN], project, columns=COLUMNS, rows=ROWS)) as shell:
            exit_code = shell.finish(timeout=1800)
    finally:
        subprocess.run([*SPARKCTL, "sandbox", "down"], cwd=project, check=True)
    if exit_code != 1 or "the cache lost hits" not in shell.text:
        sys.exit(f"The patch was not caught (exit code {exit_code}):\n{shell.text}")
    return shell.screen


def draw(screen: Screen) -> str:
    used = max(n for n, line in enumerate(screen.display) if line.strip()) + 1
    command = " ".join(["sparkctl", *SHOWN])
    lines = [_span("$", 0, "faint", False) + _span(command, 2, "default", True)]
    lines += [_spans(screen, row) for row in range(used)]
    width, height = round(COLUMNS * CELL) + 2 * MARGIN, len(lines) * LINE + 2 * MARGIN
    texts = [
        f'<g transform="translate({MARGIN} {MARGIN + 14 + n * LINE})">{line}</g>\n'
        for n, line in enumerate(lines)
        if line
    ]
    styles = "".join(f".{name}{{fill:{colour}}}" for name, colour in COLOURS.items())
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" xml:space="preserve">\n'
        f"<title>{TITLE}</title>\n"
        f"<style>text{{font:14px {FONTS};white-space:pre}}\n"
        f".bold{{font-weight:700}}{styles}</style>\n"
        f'<rect width="{width}" height="{height}" rx="10" fill="#12161d"/>\n'
        f"{''.join(texts)}</svg>\n"
    )


def _spans(screen: Screen, row: int) -> str:
    def look(column: int) -> tuple[str, bool]:
        cell = screen.buffer[row][column]
        return "faint" if cell.italics else cell.fg, cell.bold

    spans = []
    for (colour, bold), run in groupby(range(screen.columns), look):
        columns = list(run)
        text = "".join(screen.buffer[row][column].data for column in columns)
        if text.strip():
            spans.append(_span(text.strip(), columns[0] + text.index(text.strip()), colour, bold))
    return "".join(spans)


def _span(text: str, column: int, colour: str, bold: bool) -> str:
    """`textLength` keeps the columns in line whichever font the reader has."""
    return (
        f'<text x="{column * CELL:.1f}" textLength="{len(text) * CELL:.1f}" '
        f'class="{colour}{" bold" * bold}">{escape(text, quote=False)}</text>'
    )


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="sparkctl-picture.") as project:
        screen = roll_out_the_faulty_patch(Path(project), sys.argv[1:])
    (CHECKOUT / "docs/rollback.svg").write_text(draw(screen), encoding="utf-8")


if __name__ == "__main__":
    main()
