"""A server that can't be asked is refused before the stop, and a CA file lets it be asked."""

import socket
import subprocess
import threading

import pytest

from sparkctl.agent import web
from sparkctl.agent.services import jobs
from sparkctl.checks import ChecksConfig, await_health, preflight
from sparkctl.errors import Exit, Refused
from tests.checks.local_server import LocalServer
from tests.support import standin

CONFIG = ChecksConfig()


def self_signed(path):
    """Its key and its certificate in one file."""
    names = ["-subj", "/CN=spark", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"]
    path.write_bytes(subprocess.check_output(["openssl", "req", "-x509", *key, *names]))
    return str(path)


@pytest.fixture(scope="module")
def secure(install, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("tls"), standin.free_port()
    server = LocalServer(folder, f"https://127.0.0.1:{port}")
    server.ca_file = self_signed(folder / "own.pem")
    self_signed(folder / "other.pem")
    server.start(install.command(port, "--ssl-certfile", server.ca_file))
    yield server
    server.service.stop()


def test_with_its_certificate_a_server_is_asked(secure):
    preflight(secure, CONFIG)
    assert secure.http("/health", timeout=10).status == 200


@pytest.mark.parametrize(
    ("ca_file", "url", "cause"),
    [
        (None, "https://127.0.0.1", "not trusted on the host: self.signed"),
        ("other.pem", "https://127.0.0.1", "not trusted on the host"),
        ("own.pem", "https://localhost", "Hostname mismatch"),
        ("missing.pem", "https://127.0.0.1", "missing.pem, can't be used on the host: No such"),
        ("service/logs/latest", "https://127.0.0.1", "can't be used on the host"),
        (None, "http://127.0.0.1", "it speaks HTTPS"),
    ],
)
def test_a_server_that_cannot_be_asked_is_refused_and_never_waited_for(secure, ca_file, url, cause):
    server = LocalServer(secure.folder, f"{url}:{secure.url.rpartition(':')[2]}")
    server.ca_file = ca_file and str(secure.folder / ca_file)
    with pytest.raises(Refused, match=f"(?s){cause}.*vllm_ca_file"):
        preflight(server, CONFIG)
    assert "can't be asked" in await_health(server, CONFIG, replaces={}).summary


def test_https_and_another_port_are_refused_for_a_plain_server(install, port, tmp_path):
    server = LocalServer(tmp_path, f"http://127.0.0.1:{port}")
    server.start(install.command(port))
    try:
        with pytest.raises(Refused, match="it speaks HTTP,"):
            preflight(LocalServer(tmp_path, f"https://127.0.0.1:{port}"), CONFIG)
        with pytest.raises(Refused, match=f"listens on 127.0.0.1, port {port}, and not at"):
            preflight(LocalServer(tmp_path, f"http://127.0.0.1:{standin.free_port()}"), CONFIG)
    finally:
        server.service.stop()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_hangs_up_while_the_model_loads_is_no_mistake(scheme):
    with socket.create_server(("127.0.0.1", 0)) as proxy:

        def hang_up():
            for _ in range(1 if scheme == "https" else 2):
                proxy.accept()[0].close()

        threading.Thread(target=hang_up, daemon=True).start()
        reply = web.request(f"{scheme}://127.0.0.1:{proxy.getsockname()[1]}/health", None, {}, 10)
    assert (reply.status, reply.misconfigured) == (0, False)


def test_a_rollout_is_refused_until_the_inventory_names_the_certificate(lab, tmp_path):
    certificate = self_signed(tmp_path / "own.pem")
    box = lab.add("--ssl-certfile", certificate)
    box.variables |= {"vllm_url": f"https://127.0.0.1:{box.port}", "vllm_ca_file": certificate}
    lab.write_inventory()
    lab.serve(standin.marking("alpha"))
    start = jobs.Job(box.state_folder).latest()
    box.variables["vllm_ca_file"] = self_signed(tmp_path / "other.pem")
    lab.write_inventory()
    lab.want(standin.marking("bravo"))
    assert "vllm_ca_file" in lab.run("rollout", "--yes", "--json", expect=Exit.REFUSED).stdout
    assert start.is_leader_alive()


def test_a_new_certificate_is_rolled_out_and_back(lab, tmp_path):
    box = lab.add()
    box.variables["vllm_url"] = f"https://127.0.0.1:{box.port}"
    for name in ("first.pem", "second.pem"):
        certificate = box.variables["vllm_ca_file"] = self_signed(tmp_path / name)
        line = box.install.command(box.port, "--ssl-certfile", certificate)
        box.variables["vllm_service"]["command"] = line
        lab.write_inventory()
        lab.serve()
    lab.run("rollback")
