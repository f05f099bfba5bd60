"""Do the default checks roll back every harmful release, and no harmless one?

    sparkctl sandbox up --model smollm2 --count 1
    python -m benchmarks.checks_campaign [CASE...]

Each case is one real `sparkctl rollout` and one row of the table. The exit code is 1 if any
ends otherwise than it should.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from benchmarks.checks_cases import HARMFUL, HARMLESS, Case, Traffic
from tests.support.standin import write_patchset

CASES = {case.name: case for case in (*HARMFUL, *HARMLESS)}
SHARED_PREFIX = "You are a careful assistant who answers in few words. " * 14
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def sparkctl(project: Path, inventory: Path, *arguments: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "sparkctl", *arguments, "-i", str(inventory), "--json"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    if done.returncode not in (0, 1, 3):
        sys.exit(done.stderr)
    return json.loads(done.stdout)


@contextmanager
def other_client(url: str, traffic: Traffic) -> Iterator[list[int]]:
    """Requests that partly hit the cache and partly miss it. Yields the statuses that they got."""
    served: list[int] = []
    over = threading.Event()

    def keep_asking() -> None:
        started = traffic == "throughout"
        while not over.wait(0.5):
            body = {"prompt": SHARED_PREFIX + secrets.token_hex(8), "max_tokens": 4}
            headers = {"Content-Type": "application/json"}
            ask = urllib.request.Request(
                f"{url}/v1/completions", json.dumps(body).encode(), headers
            )
            try:
                with DIRECT.open(ask if started else f"{url}/health", timeout=60) as reply:
                    served.extend([reply.status] if started else [])
            except OSError:
                started = True

    if traffic != "none":
        threading.Thread(target=keep_asking, daemon=True).start()
    try:
        yield served
    finally:
        over.set()


def run(case: Case, inventory: Path, host: str, reports: Path | None) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        names = [write_patchset(project, case.patchset).name] if case.patchset else []
        play = {"hosts": host, "patchsets": names, **case.play}
        (project / "site.yml").write_text(yaml.safe_dump([play]))
        url = sparkctl(project, inventory, "hosts")["hosts"][host]["vars"]["vllm_url"]
        with other_client(url, case.traffic) as served:
            report = sparkctl(project, inventory, "rollout", "site.yml", "--yes")
    if reports:
        (reports / f"{case.name}.json").write_text(json.dumps(report, indent=2))
    result = report["hosts"][host]
    objections = [each for each in result["checks"] if each["outcome"] in ("fail", "inconclusive")]
    if case.caught_by:
        caught = any(each["check"] == case.caught_by for each in objections)
        right = caught and result["outcome"] == "rolled-back"
    else:
        right = result["outcome"] == "committed" and not objections
    said = [f"{each['check']}: {each['summary']}" for each in objections]
    cells = [
        case.name,
        result["outcome"] + ("" if right else " (WRONG)"),
        len(served),
        f"{report['seconds']:.0f}",
        f"{os.getloadavg()[0]:.1f}",
        "; ".join(said or [problem["message"] for problem in result["problems"]]),
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return right


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("-i", "--inventory", type=Path, default=Path("inventory/sandbox.yml"))
    parser.add_argument("--host", default="sandbox1")
    parser.add_argument("--reports", type=Path, help="keep each rollout's JSON in this folder")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if options.reports:
        options.reports.mkdir(parents=True, exist_ok=True)
    print("| Case | Outcome | Other requests | Seconds | Load average | Objection |")
    print("|---|---|---|---|---|---|", flush=True)
    results = [
        run(CASES[name], options.inventory.absolute(), options.host, options.reports)
        for name in options.cases or CASES
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
