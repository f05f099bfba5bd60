"""Throwaway containers, patched through the mod folder. test_every_kind.py has the rest."""

import json

import pytest

from tests.guest.deployment import PATIENT_CHECKS, crashing_once
from tests.guest.docker_deployments import SITE, Compose, Launcher, Pair
from tests.support import standin
from tests.support.standin.patchsets import ENGINE, MANAGER, SAMPLER

pytestmark = [pytest.mark.guest, pytest.mark.timeout(1800)]

ALPHA = standin.marking("alpha")
# As in a real rendezvous, the head waits for its worker.
WORKER_CRASH = standin.edit(
    "worker-crash",
    ENGINE,
    "        time.sleep(envs.START_SECONDS)\n",
    '        if flags.headless:\n            raise OSError("NCCL")\n        time.sleep(3600)\n',
)


@pytest.fixture
def host(deploy):
    host = deploy(Launcher)
    host.want(ALPHA)
    return host


@pytest.fixture
def down(host):
    """A rollback then starts nothing, which saves a restart."""
    if host.loaded():
        host.shell(f"docker rm -f {host.name}")
    return host


@pytest.fixture
def theirs(host):
    """A mod of the user's own, which edits a file that the release edits too."""
    return host.write_mod("theirs", f"echo 'THEIRS = 1' >>{SAMPLER}")


@pytest.fixture
def patched(host, theirs):
    host.change_service(start=host.start_line(host.mod, theirs), shared_files=[SAMPLER])
    if not (loaded := host.loaded()) or set(loaded["marks"]) != {"alpha"}:
        host.sparkctl("rollout")
    return host


@pytest.fixture
def pair(deploy):
    pair = deploy(Pair)
    pair.want(ALPHA)
    return pair


@pytest.fixture(scope="module")
def rebuilt(deploy):
    """An image with a newer file, which the patch set still fits."""
    host = deploy(Launcher)
    host.build(f"{host.image}-next", f"echo 'UPSTREAM_FIX = 1' >>{MANAGER}")
    yield f"{host.image}-next"
    host.shell(f"docker rmi -f {host.image}-next")


def test_a_launcher_that_lacks_the_mod_folder_is_found_out(down):
    down.change_service(start=down.start_line())
    shown = down.sparkctl("rollout", expect=1)
    assert "started lacks the release's" in shown
    assert f"{down.mod}/run.sh" in shown


def test_a_mod_that_got_to_a_file_first_is_named(down, theirs):
    down.change_service(start=down.start_line(theirs, down.mod))
    report = json.loads(down.sparkctl("rollout", "--json", expect=1))["hosts"]["box"]
    assert report["outcome"] == "rolled-back"
    assert f"{SAMPLER} is not the file that it was planned against" in str(report["problems"])
    assert "Another mod may have got there first" in str(report["problems"])
    assert down.shell(f"docker ps --all --quiet --filter name={down.name}") == ""


def test_a_later_mod_may_edit_a_shared_file(patched):
    served = patched.shell(f"docker exec {patched.name} cat {SITE}/{SAMPLER}")
    assert 'MARK = "alpha"' in served
    assert "THEIRS = 1" in served


def test_a_rebuild_from_the_cache_is_no_new_install_and_no_obstacle(patched):
    patched.rebuild_from_cache()
    patched.sparkctl("verify")
    patched.sparkctl("plan", "--restart")


def test_a_candidate_image_is_planned_while_the_server_runs(patched, rebuilt):
    since = patched.clock()
    outdated = standin.edit("outdated", MANAGER, "no such line\n", "a line\n")
    absorbed = outdated | {"name": "absorbed"}
    absorbed["upstream"] = [{"file": MANAGER, "contains": "UPSTREAM_FIX"}]
    patched.want(ALPHA, absorbed, outdated)
    shown = patched.sparkctl("plan", "--image", rebuilt, "--json", expect=1)
    found = json.loads(shown)["hosts"]["box"]["patchsets"]
    states = {name: each["state"] for name, each in found.items()}
    assert states == {"alpha": "applies", "absorbed": "upstream", "outdated": "conflict"}
    assert patched.events(since, "start", "die") == []


def test_old_files_are_never_laid_over_a_rebuilt_image(patched, rebuilt):
    start = patched.start_line(patched.mod).replace(patched.image, rebuilt)
    refused = patched.shell(f"docker rm -f {patched.name} && ! {start} 2>&1")
    assert f"{MANAGER} is not the file that it was planned against" in refused
    patched.shell(f"docker tag {rebuilt} {patched.image}")
    patched.change_service(on_mismatch="stock")
    patched.sparkctl("rollout")
    served = patched.shell(f"docker exec {patched.name} cat {SITE}/{MANAGER}")
    assert 'MARK = "alpha"' in served
    assert "UPSTREAM_FIX" in served


def test_on_mismatch_stock_serves_unpatched_and_fails_verify(patched, theirs):
    if patched.variables["vllm_service"].get("on_mismatch") != "stock":
        patched.change_service(on_mismatch="stock")
        patched.sparkctl("rollout")
    start = patched.start_line(theirs, patched.mod)
    assert "UNPATCHED" in patched.shell(f"docker rm -f {patched.name} && {start} 2>&1")
    assert patched.marks() == {"stock"}
    assert "the running server lacks the release's" in patched.sparkctl("verify", expect=1)


def test_an_old_copy_of_the_mod_folder_does_not_pass_for_stock(patched):
    patched.shell(f"cp -r {patched.mod} old-copy")
    stale = patched.start_line(f"{patched.folder}/old-copy")
    patched.change_service(start=stale)
    patched.want()
    assert "started has another release's" in patched.sparkctl("rollout", "--yes", expect=1)
    patched.change_service(start=patched.start_line(patched.mod))
    patched.sparkctl("rollout", "--yes")
    assert patched.marks() == {"stock"}
    patched.shell(f"docker rm -f {patched.name} && {stale}")
    assert patched.marks() == {"alpha"}
    assert "the running server has another release's" in patched.sparkctl("verify", expect=1)


def test_a_restart_loop_is_stopped_and_its_compile_cache_removed(deploy):
    host = deploy(Compose)
    host.want(crashing_once("/tmp/starts"), env={"STANDIN_OWN": "1"}, checks=PATIENT_CHECKS)
    assert "the first start's cause" in host.sparkctl("rollout", expect=1)
    assert "STANDIN_OWN" not in host.loaded()["env"]
    assert host.shell("stat -c %U cache/sparkctl && ls cache/sparkctl") == "root\n"


def test_the_exported_dockerfile_lines_build_a_patched_image(deploy):
    host = deploy(Compose)
    host.want(ALPHA)
    export = ["patchset", "export", "--format=dockerfile", "--root=site", "--output=build/my mod"]
    lines = json.loads(host.sparkctl(*export, "--json"))["text"]
    context, image = f"{host.folder}/context", f"{host.image}-built"
    host.guest.upload(host.project / "build", f"{context}/build", user=host.user)
    host.guest.write(f"{context}/Dockerfile", f"FROM {host.image}\n{lines}", user=host.user)
    host.shell(f"docker build --network none --tag {image} {context}")
    mark = "import vllm.v1.sample.sampler as sampler; print(sampler.MARK)"
    try:
        assert (
            host.shell(f"docker run --rm --network none {image} python3 -c '{mark}'") == "alpha\n"
        )
    finally:
        host.shell(f"docker rmi {image}")


def test_one_command_on_the_head_starts_all_ranks_once_all_have_stopped(pair):
    since = pair.clock()
    pair.sparkctl("rollout")
    actions = [row.split()[1] for row in pair.events(since, "start", "die")]
    assert actions == ["die", "die", "start", "start"]
    assert pair.marks() == {"alpha"}
    assert 'MARK = "alpha"' in pair.shell(f"docker exec {pair.name}-worker cat {SITE}/{SAMPLER}")


def test_a_workers_crash_rolls_all_back_and_its_log_is_kept(pair):
    before = pair.served()["files"]
    pair.want(ALPHA, WORKER_CRASH)
    hosts = json.loads(pair.sparkctl("rollout", "--json", expect=1))["hosts"]
    assert [host["outcome"] for host in hosts.values()] == ["rolled-back"] * 2
    assert "OSError: NCCL" in "\n".join(hosts["worker"]["log"])
    assert pair.loaded()["files"] == before


def test_verify_names_the_rank_and_the_file_that_lack_the_release(pair):
    if pair.marks() != {"alpha"}:
        pair.sparkctl("rollout")
    pair.shell(f"docker exec {pair.name}-worker sed -i s/alpha/stock/ {SITE}/{SAMPLER}")
    hosts = json.loads(pair.sparkctl("verify", "--json", expect=1))["hosts"]
    assert hosts["head"]["problems"] == []
    assert f"lacks the release's {SAMPLER}" in hosts["worker"]["problems"][0]["message"]


def test_each_ranks_log_outlasts_its_container(pair):
    if pair.marks() != {"alpha"}:
        pair.sparkctl("rollout")
    pair.shell(f"docker rm -f {pair.name} {pair.name}-worker")
    assert pair.sparkctl("logs").count("Application startup complete.") == 2
