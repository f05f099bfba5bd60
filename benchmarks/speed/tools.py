"""Each tool, set up for the job as its own documentation advises for speed."""

import getpass
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from benchmarks.speed.work import ADDED, FILES, FIND, KERNEL, PYTHON, REPLACE, Host
from sparkctl.cache import cache_dir
from tests.support.sshd import Sshd

PEERS = ("ansible-core", "mitogen", "pyinfra")


@dataclass(frozen=True)
class Bench:
    folder: Path
    hosts: Sequence[Host]
    sshd: Sshd
    port: int

    def variables(self, connection: str) -> dict[str, object]:
        return {**self.sshd.variables(connection, self.port), "ansible_python_interpreter": PYTHON}

    def write(self, path: str, content: object) -> None:
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else yaml.safe_dump(content)
        (self.folder / path).write_text(text)


@cache
def peers() -> Path:
    home = cache_dir() / "benchmark-peers"
    if not (home / "bin/pyinfra").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *PEERS], check=True)
    return home


def peer_versions() -> str:
    frozen = subprocess.check_output([peers() / "bin/pip", "freeze"], text=True).split()
    return ", ".join(pin.replace("==", " ") for pin in frozen if pin.split("==")[0] in PEERS)


def sparkctl(bench: Bench, connection: str) -> list[str]:
    def variables(host: Host) -> dict[str, object]:
        service = {
            "kind": "command",
            "cwd": str(host.folder),
            "stop": "rm running",
            "start": "echo >> restarts; touch running",
            "status": "test -e running",
        }
        return {
            "vllm_python": str(host.folder / "bin/python"),
            "sparkctl_state_dir": str(host.folder / "state"),
            "vllm_service": service,
        }

    shared = {**bench.variables(connection), "vllm_url": "http://127.0.0.1:9"}
    hosts = {host.name: variables(host) for host in bench.hosts}
    bench.write("inventory/hosts.yml", {"all": {"hosts": hosts, "vars": shared}})
    edits = [{"file": path, "find": FIND, "replace": REPLACE} for path in FILES]
    manifest = {"name": "job", "version": "1.0.0", "summary": "The job.", "edits": edits}
    bench.write("patchsets/job/patchset.yaml", {**manifest, "files": {ADDED: ADDED}})
    bench.write(f"patchsets/job/{ADDED}", KERNEL)
    play = {"hosts": "all", "patchsets": ["job"], "serial": 0, "checks": False}
    bench.write("playbooks/site.yml", [play])
    return [str(Path(sys.executable).with_name("sparkctl")), "rollout"]


def ansible(bench: Bench, *, mitogen: bool) -> list[str]:
    def variables(host: Host) -> dict[str, str]:
        # They share one address, and must not therefore share one connection.
        own = f"-o ControlPath={bench.folder}/{host.name}.sock"
        return {"site": str(host.site), "home": str(host.folder), "ansible_ssh_extra_args": own}

    hosts = {host.name: variables(host) for host in bench.hosts}
    shared = bench.variables("ssh")
    bench.write("hosts.yml", {"all": {"hosts": hosts, "vars": shared}})
    bench.write(ADDED, KERNEL)
    edit = {"path": "{{ site }}/{{ item }}", "regexp": re.escape(FIND), "replace": REPLACE}
    tasks = [
        {"replace": {**edit, "backup": True}, "loop": list(FILES), "notify": "restart"},
        {"copy": {"src": ADDED, "dest": f"{{{{ site }}}}/{ADDED}"}, "notify": "restart"},
    ]
    handlers = [{"name": "restart", "shell": "echo >> {{ home }}/restarts"}]
    play = {"hosts": "all", "gather_facts": False, "tasks": tasks, "handlers": handlers}
    bench.write("play.yml", [play])
    plugins = next(peers().glob("lib/*/site-packages/ansible_mitogen/plugins/strategy"))
    strategy = f"strategy_plugins = {plugins}\nstrategy = mitogen_linear\n" if mitogen else ""
    bench.write(
        "ansible.cfg",
        f"[defaults]\nforks = {len(bench.hosts)}\ntimeout = 120\n{strategy}"
        "[ssh_connection]\npipelining = true\n"
        "ssh_args = -o ControlMaster=auto -o ControlPersist=60s\n",
    )
    return [str(peers() / "bin/ansible-playbook"), "-i", "hosts.yml", "play.yml"]


_DEPLOY = """\
from pyinfra import host
from pyinfra.operations import files, server
from pyinfra.operations.util import any_changed

site = host.data.site
done = [files.replace(f"{{site}}/{{path}}", {find!r}, {replace!r}, backup=True) for path in {files}]
done.append(files.put({added!r}, f"{{site}}/{added}"))
server.shell(f"echo >> {{host.data.home}}/restarts", _if=any_changed(*done))
"""


def pyinfra(bench: Bench) -> list[str]:
    shared = {
        "ssh_hostname": "127.0.0.1",
        "ssh_port": bench.port,
        "ssh_user": getpass.getuser(),
        "ssh_key": str(bench.sshd.client_key),
        "ssh_known_hosts_file": str(bench.folder / "known_hosts"),
        "ssh_config_file": os.devnull,
    }
    key = bench.sshd.known_hosts.read_text().partition(" ")[2]
    bench.write("known_hosts", f"[127.0.0.1]:{bench.port} {key}")
    hosts = [(h.name, {**shared, "site": str(h.site), "home": str(h.folder)}) for h in bench.hosts]
    bench.write("hosts.py", f"hosts = {hosts!r}\n")
    bench.write(ADDED, KERNEL)
    deploy = _DEPLOY.format(find=FIND, replace=REPLACE, files=FILES, added=ADDED)
    bench.write("deploy.py", deploy)
    return [str(peers() / "bin/pyinfra"), "-y", f"--parallel={len(hosts)}", "hosts.py", "deploy.py"]


def bare_ssh(bench: Bench) -> list[str]:
    login = ["ssh", *bench.sshd.ssh_args, "-i", str(bench.sshd.client_key), "-p", str(bench.port)]
    one = shlex.join([*login, "127.0.0.1", PYTHON, "-c", "pass"])
    return ["sh", "-c", f"seq {len(bench.hosts)} | xargs -P0 -I_HOST_ {one}"]


def end_connections(bench: Bench) -> None:
    for socket in bench.folder.glob("*.sock"):
        subprocess.run(
            ["ssh", "-F", os.devnull, "-S", socket, "-O", "exit", "-q", "any"], check=False
        )
