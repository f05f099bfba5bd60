"""Do the default checks roll back every harmful release, and no harmless one?

    python -m benchmarks.checks_campaign FOLDER [CASE...]

Each case is one real `sparkctl rollout` on real vLLM, and takes some minutes. Its report is kept
in FOLDER, and a case that has one there is not run again, so the campaign can be interrupted and
resumed. The exit code is 1 if any case ended otherwise than it should.
"""

import argparse
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from benchmarks.checks_cases import HARMFUL, HARMLESS, SERVERS, Case, Traffic
from sparkctl.sandbox import processes
from sparkctl.sandbox.host import SandboxHost, build_host
from sparkctl.sandbox.install import library_env
from sparkctl.sandbox.models import fetch_model
from sparkctl.sandbox.steps import Silent, cached_folder
from tests.support.standin import write_patchset
from tests.support.vllm import find_runtime

VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
DOWNLOAD = """
import sys, huggingface_hub
for name in sys.argv[3:]:
    huggingface_hub.hf_hub_download(sys.argv[1], name, local_dir=sys.argv[2])
"""
VISION_FILES = (
    "config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json "
    "special_tokens_map.json preprocessor_config.json processor_config.json chat_template.json"
)
CASES = {case.name: case for case in (*HARMFUL, *HARMLESS)}
SHARED_PREFIX = "You are a careful assistant who answers in few words. " * 14
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def build(server: str, folder: Path) -> SandboxHost:
    runtime = find_runtime()
    model = fetch_model("hybrid" if server == "tiny" else "smollm2", runtime, Silent())

    def download(into: Path) -> None:
        subprocess.run(
            [runtime.python, "-c", DOWNLOAD, VISION_MODEL, into, *VISION_FILES.split()], check=True
        )

    if server == "vision":
        model = replace(model, folder=cached_folder("model-smolvlm", download, Silent()))
    env = {**library_env(Silent()), **processes.mark(folder)}
    host = build_host(folder, runtime, model, env=env, serve_args=SERVERS[server])
    if server == "vision":
        accept_unsplit_images(host)
    return host


def accept_unsplit_images(host: SandboxHost) -> None:
    """transformers counts such an image as no patches, which kills the engine.

    Split into 17, an image takes a CPU longer than the checks' budget.
    """
    model = host.site_packages / "vllm/model_executor/models/idefics3.py"
    counts = "torch.tensor(num_patches)"
    model.write_text(model.read_text().replace(counts, f"{counts}.clamp(min=1)"))


@contextmanager
def serving(server: str, patchset: dict[str, Any] | None = None) -> Iterator[SandboxHost]:
    """A host with vLLM running. Its folder is the project too."""
    folder = Path(tempfile.mkdtemp(prefix="sparkctl-campaign-"))
    try:
        host = build(server, folder)
        inventory = {
            "all": {"hosts": {"host": {"ansible_connection": "local", **host.variables()}}}
        }
        (folder / "hosts.yml").write_text(yaml.safe_dump(inventory))
        quick = dict.fromkeys(("prefix_cache", "output", "performance"), False)
        started = roll_out(host, Case("start", patchset, play={"checks": quick}))
        if started["outcome"] != "committed":
            sys.exit(f"the {server} server did not start: {started['problems']}")
        yield host
    finally:
        processes.stop_marked(folder)
        shutil.rmtree(folder)


def roll_out(host: SandboxHost, case: Case) -> dict[str, Any]:
    names = [write_patchset(host.folder, case.patchset).name] if case.patchset else []
    play = {"hosts": "all", "patchsets": names, **case.play}
    (host.folder / "site.yml").write_text(yaml.safe_dump([play]))
    command = [sys.executable, "-m", "sparkctl", "rollout", "site.yml", "-i", "hosts.yml"]
    # A campaign that resumes at the stock release would otherwise find nothing to change.
    command += ["--restart", "--yes", "--json"]
    with other_client(host.url, case.traffic) as served:
        done = subprocess.run(command, cwd=host.folder, capture_output=True, text=True)
    if done.returncode not in (0, 1, 3):
        sys.exit(done.stderr)
    report = json.loads(done.stdout)
    extra = {"seconds": report["seconds"], "others": len(served), "load": os.getloadavg()[0]}
    return report["hosts"]["host"] | extra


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


def show(case: Case, result: dict[str, Any]) -> bool:
    """Print its row, and say whether it ended as it should."""
    probes = [probe for check in result["checks"] for probe in check["probes"] or [check]]
    objections = [each for each in probes if each["outcome"] in ("fail", "inconclusive")]
    if case.caught_by:
        caught = any(f"{each['check']}.".startswith(f"{case.caught_by}.") for each in objections)
        right = caught and result["outcome"] == "rolled-back"
    else:
        right = result["outcome"] == "committed"
    said = [f"{each['check']}: {each['summary']}" for each in objections]
    cells = [
        case.name,
        result["outcome"] + ("" if right else " (WRONG)"),
        result["others"],
        f"{result['seconds']:.0f}",
        f"{result['load']:.1f}",
        "; ".join(said or [problem["message"] for problem in result["problems"]]),
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return right


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help=", ".join(CASES).replace("%", "%%")
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    options.folder.mkdir(parents=True, exist_ok=True)
    cases = [CASES[name] for name in options.cases or CASES]
    reports = {case.name: options.folder / f"{case.name.replace('/', '-')}.json" for case in cases}
    print("| Case | Outcome | Other requests | Seconds | Load average | Objection |")
    print("|---|---|---|---|---|---|", flush=True)
    right = {}
    with ExitStack() as stack:
        host, kind = None, None
        for case in sorted(cases, key=lambda case: case.server):
            if not reports[case.name].exists():
                if host is None or kind != case.server:
                    stack.close()
                    host, kind = stack.enter_context(serving(case.server)), case.server
                result = roll_out(host, case)
                reports[case.name].write_text(json.dumps(result, indent=2))
                if case.caught_by and result["outcome"] != "rolled-back":
                    host = None  # the next case needs a sound baseline
            right[case.name] = show(case, json.loads(reports[case.name].read_text()))
    for title, harmful in (
        ("harmful releases were rolled back", True),
        ("harmless ones landed", False),
    ):
        results = [right[case.name] for case in cases if bool(case.caught_by) == harmful]
        print(f"{sum(results)} of {len(results)} {title}")
    return 0 if all(right.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
