"""What a user sees of the checks in a real `sparkctl rollout`."""

import json
import os
import re

import pytest

from tests.checks.bench import switches
from tests.checks.traffic import another_client
from tests.support import standin
from tests.support.lab import HEALTH_AND_LOGS
from tests.support.standin.patchsets import ENGINE

pytestmark = pytest.mark.slow
KEY = "k3y-of-the-server"


def standings(ended):
    return {each["check"]: each["outcome"] for each in ended.hosts["box1"]["checks"]}


def test_a_missing_key_is_refused_before_any_stop(lab):
    box = lab.add(f"--api-key={KEY}", vllm_api_key=KEY)
    lab.serve()
    pid = box.pid()
    del box.variables["vllm_api_key"]
    lab.write_inventory()
    lab.want(standin.HARMLESS)
    ended = lab.run("rollout", expect=1)
    assert "vllm_api_key" in ended.stdout + ended.stderr
    assert box.pid() == pid


def test_a_logged_key_is_never_shown_and_stored_only_with_its_command(lab):
    box = lab.add(f"--api-key={KEY}", vllm_api_key=KEY)
    echo = {
        "commands": [{"run": 'echo "$VLLM_API_KEY"; exit 1'}],
    }
    echo |= HEALTH_AND_LOGS
    lab.want(standin.HARMLESS | {"confirm": ["api_key.{30}"]}, checks=echo)
    runs = [
        lab.run("rollout", "--json", expect=1),
        lab.run("rollout", "--accept", "commands", "-v"),
        lab.run("history", "--json"),
        lab.run("logs"),
    ]
    assert all("<redacted>" in run.stdout + run.stderr for run in (runs[0], runs[-1]))
    assert not any(KEY in run.stdout + run.stderr for run in runs)
    stored = [*box.state_folder.rglob("*"), *lab.project.glob(".sparkctl/**/*")]
    # The server's own log is as the server wrote it.
    ours = [path for path in stored if path.is_file() and path.parent.name != "logs"]
    holding = [path for path in ours if KEY.encode() in path.read_bytes()]
    assert {(it.parent.name, it.stat().st_mode & 0o777) for it in holding} == {("launches", 0o600)}


def test_a_release_mends_a_dead_cache_and_verify_holds_it_to_that(lab):
    box = lab.add()
    floor = {"performance": False, "output": False, "prefix_cache": {"min_hit_ratio": 0.9}}
    lab.serve(standin.CACHE)
    lab.want(standin.CACHE, standin.HARMLESS, checks=floor)
    assert lab.run("rollout", "--json", expect=1).outcomes == ["rolled-back"]
    lab.want(standin.CACHE, standin.HARMLESS, checks={"performance": False, "output": False})
    landed = lab.run("rollout", "--json")
    assert (landed.outcomes, standings(landed)["prefix_cache"]) == (["committed"], "fail")
    lab.want(standin.HARMLESS, checks=floor)
    assert standings(lab.run("rollout", "--yes", "--json"))["prefix_cache"] == "pass"
    pid = box.pid()
    verified = lab.run("verify", "--json").hosts["box1"]["checks"]
    [cache] = [each for each in verified if each["check"] == "prefix_cache"]
    assert cache["numbers"]["baseline_repeat"] == 512
    assert box.pid() == pid


def test_the_before_and_after_table_is_printed(lab):
    lab.add()
    lab.serve()
    lab.want(
        standin.HARMLESS,
        checks={"output": False, "performance": {"max_slowdown": 1e6, "samples": 2}},
    )
    shown = lab.run("rollout").stdout
    [capacity] = [line for line in shown.splitlines() if "65,536 tokens" in line]
    assert capacity.split()[-7:] == ["KV", "capacity", *["65,536", "tokens"] * 2, "+0%"]
    assert "decode rate" in shown


def test_a_worker_that_dies_under_a_hanging_request_is_named(lab, tmp_path):
    lab.add(vllm_cluster="pair", vllm_rank=0)
    lab.add("--headless", vllm_cluster="pair", vllm_rank=1)
    lab.serve()
    asked = f"__import__('pathlib').Path({str(tmp_path / 'asked')!r})"
    dying = f"""\
while flags.headless:
            if {asked}.exists():
                raise MemoryError("a worker's own")
            time.sleep(0.02)"""
    lab.want(
        standin.edit("hangs", ENGINE, "if envs.FREEZE:", f"if {asked}.touch() is None:"),
        standin.edit("dies", ENGINE, 'log("engine ready")', dying),
        checks={"health": {"request_timeout": 3600}},
    )
    ended = lab.run("rollout", "--json", expect=1)
    assert ended.outcomes == ["rolled-back", "rolled-back"]
    [health] = ended.hosts["box1"]["checks"]
    assert health["summary"] == "the server on box2 exited: MemoryError: a worker's own"


def test_verify_is_as_deep_as_asked_and_outlives_the_log(lab):
    box = lab.add()
    probes = switches("output.stop", "output.history", logs=True)
    lab.serve(standin.HARMLESS, checks=probes)
    os.truncate(next(box.state_folder.glob("**/logs/latest")), 0)

    def verified(*options):
        checks = lab.run("verify", "--json", *options).hosts["box1"]["checks"]
        return [probe["check"] for each in checks for probe in each["probes"] or [each]]

    requests = box.loaded()["requests"]
    assert verified("--files") == ["files", "process"]
    assert box.loaded()["requests"] == requests
    assert verified()[2:] == ["health", "output.stop", "logs"]
    assert verified("--full")[2:] == ["health", "output.stop", "output.history", "logs"]


def test_a_tenfold_slowdown_is_rolled_back_although_another_client_is_served(lab):
    box = lab.add()
    checks = switches("performance.decode", budget=20, concurrency=1)
    lab.serve(env={"STANDIN_TOKEN_SECONDS": "0.02"})
    lab.want(env={"STANDIN_TOKEN_SECONDS": "0.2"}, checks=checks)
    with another_client(box.port):
        ended = lab.run("rollout", "--json", expect=1)
    assert ended.outcomes == ["rolled-back"]
    assert "decode rate went from" in ended.hosts["box1"]["problems"][0]["message"]


def test_a_cache_that_others_blur_is_refused_before_the_stop_and_rejoins(lab):
    box = lab.add()
    counting = 'prefill["queried"],\n        prefix_cache_hits_total=prefill["cached"]'
    blurred = counting.replace('"queried"]', '"queried"] + 160_000') + " + 80_000"
    busy = standin.edit("busy", "vllm/entrypoints/metrics.py", counting, blurred)
    lab.serve(busy)
    pid, hooks = box.pid(), lab.folder / "hooks"
    lab.want(
        busy,
        standin.CACHE,
        checks={"output": False, "performance": False, "attempts": 1},
        before_stop=f"echo left >> {hooks}",
        after_commit=f"echo rejoined >> {hooks}",
    )
    ended = lab.run("rollout", "--json", expect=1)
    assert "--accept prefix_cache" in ended.hosts["box1"]["problems"][0]["hint"]
    assert (box.pid(), hooks.read_text().split()) == (pid, ["left", "rejoined"])


def test_a_workloads_worse_answers_are_in_the_report_and_its_prompts_are_not(lab):
    lab.add()
    lab.serve()
    asking = {"messages": [{"role": "user", "content": "Private"}], "temperature": 0}
    (lab.project / "work.jsonl").write_text(f"{json.dumps(asking)}\n" * 4)
    fault = standin.edit(
        "cut", "vllm/entrypoints/chat.py", "    return said\n", '    raise OSError("<b>")\n'
    )
    probes = switches("output.workload")
    lab.want(fault, workload="work.jsonl", checks=probes)
    shown = lab.run("rollout", "--report", "page.html", expect=1).stdout
    page = (lab.project / "page.html").read_text()
    assert re.search(r"work.jsonl:1: .*\n +before .+\n +after .*OSError: <b>", shown)
    assert "Old answer" in page
    assert "OSError: &lt;b&gt;" in page
    records = "".join(path.read_text() for path in lab.project.glob(".sparkctl/runs/*.json"))
    assert "Private" not in shown + page + records
    (lab.project / "work.jsonl").write_text(f"{json.dumps(asking)}\n{{")
    assert "work.jsonl:2: not JSON" in lab.run("rollout", expect=2).stderr
