"""What can be told about images and containers without an engine. tests/guest has the rest."""

import base64
import compileall
import csv
import subprocess
import sys

import pytest

from sparkctl.agent.docker import builder, client, engine, images, launchers, options
from sparkctl.agent.errors import AgentError
from sparkctl.agent.settings import Launch, ManagedSettings
from tests.patching.builders import write_tree

IMAGE = "vllm/vllm-openai:latest"


@pytest.fixture
def run_options(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(options, "GPU_DRIVER", tmp_path / "nvidia")
    monkeypatch.setattr(options, "RDMA_DEVICES", tmp_path / "infiniband")

    def run_options(env=None, launch=None, **settings):
        service = ManagedSettings(kind="managed", **settings)
        launch = Launch(service=service, **launch or {})
        return options.run_options(launch, env or {}, tmp_path / "state")

    return run_options


def mounts(words):
    """Each one's source, by its target."""
    rows = csv.reader(word.removeprefix("--mount=") for word in words if "--mount=" in word)
    return {row[2].removeprefix("target="): row[1].removeprefix("source=") for row in rows}


def test_a_container_gets_the_devices_that_the_host_has_and_no_privileges(run_options):
    rdma, rank = f"--device={options.RDMA_DEVICES}", {"clustered": True}
    assert not {"--gpus=all", rdma} & {*run_options(launch=rank)}
    options.GPU_DRIVER.mkdir()
    options.RDMA_DEVICES.mkdir()
    assert {"--gpus=all", rdma, "--network=host"} <= {*run_options(launch=rank)}
    assert not {rdma, "--privileged", "--ipc=host"} & {*run_options()}


def test_the_users_gpus_and_network_replace_ours(run_options):
    options.GPU_DRIVER.mkdir()
    theirs = ("--gpus", "device=1", "--net=lab")
    words = run_options(docker_options=theirs)
    assert not {"--gpus=all", "--network=host"} & {*words}
    assert tuple(words[-3:]) == theirs


def test_values_stay_out_of_the_command_line_and_out_of_the_clients_way(run_options):
    env = {"HF_TOKEN": "hf_secret", "LD_PRELOAD": "/lib/own.so"}
    words = run_options(env)
    assert {"--env=HF_TOKEN", "--env=LD_PRELOAD=/lib/own.so"} <= {*words}
    assert "hf_secret" not in str(words)
    assert options.client_env(env) == {"HF_TOKEN": "hf_secret"}


def test_caches_keep_their_paths_and_belong_to_the_user(run_options, tmp_path):
    words = run_options({"VLLM_CACHE_ROOT": "~/.cache/vllm/sparkctl/1f"})
    for name, folder in [("VLLM_CACHE_ROOT", "vllm/sparkctl/1f"), ("HF_HOME", "huggingface")]:
        path = tmp_path / ".cache" / folder
        assert path.is_dir()
        assert f"--env={name}={path}" in words
        assert mounts(words)[str(path)] == str(path)


@pytest.mark.parametrize(
    "settings",
    [
        {"mounts": ("/data/hub:/root/.cache/huggingface",)},
        {"docker_options": ("-v", "/data:/root/.cache")},
        {"docker_options": ("--mount=type=bind,src=/data,dst=/root/.cache/huggingface",)},
    ],
)
def test_a_cache_that_the_user_mounts_is_left_to_them(run_options, settings, tmp_path):
    assert "HF_HOME" not in str(run_options(**settings))
    assert not (tmp_path / ".cache/huggingface").exists()


def test_a_cache_root_inside_the_users_mount_is_not_made_on_the_host(run_options, tmp_path):
    inside = tmp_path / "only-in-the-container"
    launch = {"cache_root": f"{inside}/vllm"}
    words = run_options({"VLLM_CACHE_ROOT": f"{inside}/vllm"}, launch, mounts=(f"/data:{inside}",))
    assert not inside.exists()
    assert not any(source.startswith(str(inside)) for source in mounts(words).values())


def test_a_models_folder_is_mounted_with_what_its_links_lead_to(run_options, tmp_path):
    plain, cached = tmp_path / 'my "model", v2', tmp_path / "models--a--b/snapshots/1f"
    for folder, mounted in [(plain, plain), (cached, cached.parents[1])]:
        folder.mkdir(parents=True)
        assert mounts(run_options(launch={"model": str(folder)}))[str(mounted)] == str(mounted)


@pytest.mark.parametrize("text", ["/data", "./data:/data", "/data:data", "/a:/b:readonly"])
def test_a_mount_of_another_form_is_named(run_options, text):
    with pytest.raises(AgentError, match=f"mounts: '{text}' is not HOST:CONTAINER"):
        run_options(mounts=(text,))


def test_two_servers_never_share_a_name(tmp_path):
    folders = [tmp_path / "a/server-box-1f", tmp_path / "b/server-box-1f"]
    first, second = map(options.server_name, folders)
    assert first != second
    assert first.startswith("sparkctl-server-box-")


@pytest.mark.parametrize(
    ("image", "script", "expected"),
    [
        (IMAGE, "docker run --pull always x", True),
        (IMAGE, "docker compose up -d \\\n --pull=always", True),
        (IMAGE, "docker pull $IMAGE && docker run x", True),
        (IMAGE, "docker compose -f a.yml pull && docker compose up", True),
        (IMAGE, "services:\n  vllm:\n    pull_policy: 'always'", True),
        (IMAGE, "~/.local/bin/sparkrun run qwen.yaml", True),
        ("lab:5000/vllm", "sparkrun run qwen.yaml", True),
        ("vllm/vllm-openai:v0.29.0", "sparkrun run qwen.yaml", False),
        (IMAGE, "docker compose up -d --pull never", False),
        (IMAGE, "docker compose up -d --pull=missing; git pull", False),
        (IMAGE, "# docker pull x\ndocker run x", False),
        (IMAGE, "docker image inspect x >/dev/null || docker pull x", False),
        (IMAGE, "if ! docker inspect x; then\n  echo absent\n  docker pull x\nfi", False),
        ("vllm-node", "docker pull base", False),
        (f"{IMAGE}@sha256:1f", "docker run --pull always x", False),
    ],
)
def test_whether_a_launcher_pulls(image, script, expected):
    assert launchers.pulls(image, [script]) == expected


@pytest.mark.parametrize(
    ("name", "repository"),
    [
        ("vllm-node", "vllm-node"),
        ("docker.io/vllm/vllm-openai:v1@sha256:1f", "vllm/vllm-openai"),
        ("docker.io/library/python:3", "python"),
        ("lab:5000/a/b", "lab:5000/a/b"),
    ],
)
def test_a_repository_is_named_as_docker_shows_it(name, repository):
    assert images.repository_of(name) == repository


@pytest.mark.parametrize(
    ("stamp", "seconds"),
    [
        ("1970-01-01T00:01:00.500000000Z", 60.5),
        ("1970-01-01T02:01:00+02:00", 60),
        ("0001-01-01T00:00:00Z", 0),
        ("", 0),
    ],
)
def test_dockers_times(stamp, seconds):
    assert engine.seconds(stamp) == seconds


def test_an_image_keeps_its_first_id_through_rebuilds_and_lost_records(tmp_path, monkeypatch):
    def image(name, layers):
        return images.Image(name, "arm64", layers, {"Env": ["A=1"]})

    engine_has = {"first": image("first", ("a",))}
    monkeypatch.setattr(images, "find_image", engine_has.get)
    known = images.FirstIds(tmp_path / "ids.json")
    assert known.of("first") == "first"
    known.save()
    engine_has.clear()
    engine_has.update(rebuilt=image("rebuilt", ("a",)), other=image("other", ("a", "b")))
    known = images.FirstIds(tmp_path / "ids.json")
    assert [*map(known.of, ("first", "rebuilt", "other"))] == ["first", "first", "other"]


def test_work_that_would_fill_the_disk_is_ended(tmp_path, monkeypatch):
    (tmp_path / "docker").write_text("#!/bin/sh\nexec sleep 600\n")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    monkeypatch.setattr(engine, "ask", lambda *_: {"DockerRootDir": str(tmp_path)})
    monkeypatch.setattr(client, "SPARE_BYTES", 0)

    def fill(_):
        monkeypatch.setattr(client, "SPARE_BYTES", 1 << 60)

    with pytest.raises(AgentError, match=f"too little disk to pull {IMAGE}: {tmp_path} has"):
        client.pull(IMAGE, fill)


def test_a_layer_leaves_no_stale_bytecode_and_no_empty_package(tmp_path):
    files = {"vllm/__init__.py": b"", "vllm/a.py": b"A = 1\n", "kit/deep/b.py": b""}
    write_tree(tmp_path, files)
    (tmp_path / "vllm/a.py").chmod(0o640)
    (tmp_path / "vllm/link.py").symlink_to("__init__.py")
    unchecked = compileall.py_compile.PycInvalidationMode.UNCHECKED_HASH
    compileall.compile_dir(tmp_path, quiet=1, invalidation_mode=unchecked)
    new = base64.b64encode(b"A = 2\n").decode()
    changes = dict.fromkeys(["vllm/a.py", "vllm/link.py", "vllm/new/c.py"], new)
    builder.patch(str(tmp_path), changes | {"kit/deep/b.py": None})
    script = "from vllm import a, link; from vllm.new import c; print(a.A, link.A, c.A)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"2 2 2\n"
    assert (tmp_path / "vllm/a.py").stat().st_mode & 0o777 == 0o640
    assert (tmp_path / "vllm/__init__.py").read_bytes() == b""
    assert not (tmp_path / "kit").exists()
