"""A real vLLM of two ranks on the CPU: a release lands on both, and a crash rolls both back.

    python -m benchmarks.two_ranks

Each rank has a network namespace and an sshd of its own, and gets its rank arguments from the
inventory. A bridge joins them to the controller, and to nothing else. It needs root and `ip`.
"""

import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from sparkctl.sandbox import processes
from sparkctl.sandbox.host import build_host
from sparkctl.sandbox.install import install_runtime, library_env
from sparkctl.sandbox.models import fetch_model
from sparkctl.sandbox.steps import Silent
from tests.support.lab import Lab, snapshot
from tests.support.sshd import QUICK, public_key, running_sshd
from tests.support.standin import CRASH

ADDRESSES = {"head": "192.0.2.1", "worker": "192.0.2.2"}
CONTROLLER = "192.0.2.254"
PAIR = ["--tensor-parallel-size=2", "--distributed-executor-backend=mp"]
CHECKS = {"health": {"timeout": 1800}}


def ip(*commands, wrapper=()):
    subprocess.run(
        [*wrapper, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True
    )


@contextmanager
def machine(folder, address):
    """Gives the variables that reach its sshd."""
    holder = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as namespace:
        namespace.stdout.readline()
        inside = ["nsenter", f"--target={namespace.pid}", "--net"]
        ip(f"link add name {folder.name} up master lan type veth peer eth0 netns {namespace.pid}")
        ip("link set lo up", "link set eth0 up", f"addr add {address}/24 dev eth0", wrapper=inside)
        with running_sshd(folder / "ssh", [*QUICK, f"ListenAddress {address}:22"], inside) as sshd:
            sshd.known_hosts.write_text(f"{address} {public_key(sshd.host_key)}\n")
            yield sshd.variables(port=22) | {"ansible_host": address}


def roll_out_and_back(runtime, model):
    ip("link set lo up", "link add lan up type bridge", f"addr add {CONTROLLER}/24 dev lan")
    with tempfile.TemporaryDirectory() as top, ExitStack() as stack:
        hosts, ranks = {}, []
        for number, (name, address) in enumerate(ADDRESSES.items()):
            ranks.append(rank := build_host(Path(top, name), runtime, model, env={}))
            hosts[name] = stack.enter_context(machine(rank.folder, address)) | {
                "vllm_rank": number,
                "vllm_python": str(rank.python),
                "sparkctl_state_dir": str(rank.folder / "state"),
            }
        lab = stack.enter_context(closing(Lab(Path(top))))
        shared = {"vllm_cluster": "pair", "vllm_boot": False}
        lab.write("inventory/hosts.yml", {"lab": {"hosts": hosts, "vars": shared}})

        argv, env = ranks[0].argv, {**ranks[0].env, **library_env(Silent())}
        del env["VLLM_HOST_IP"], env["VLLM_CACHE_ROOT"]
        env |= {"GLOO_SOCKET_IFNAME": "eth0", "SPARKCTL_KV_GROUP_SIZE": "auto"}
        play = {
            "model": str(model.folder),
            "args": [*argv[argv.index(str(model.folder)) + 1 :], *PAIR],
            "env": env | processes.mark(lab.folder),
            "checks": CHECKS,
        }

        lab.want(patchsets=["kv-group-size"], **play)
        print(lab.run("rollout", "-v").stdout, flush=True)
        trees = [snapshot(rank.site_packages) for rank in ranks]
        lab.want(CRASH, patchsets=["kv-group-size", CRASH["name"]], **play)
        print(lab.run("rollout", expect=1).stdout, flush=True)
        assert [snapshot(rank.site_packages) for rank in ranks] == trees
        lab.want(patchsets=["kv-group-size"], **play)
        print(lab.run("verify").stdout)


def main() -> int:
    runtime = install_runtime(Silent())
    model = fetch_model("hybrid", runtime, Silent())
    library_env(Silent())
    if sys.argv[1:] != ["--offline"]:  # The downloads are done.
        return subprocess.call(["unshare", "--net", *sys.orig_argv, "--offline"])
    roll_out_and_back(runtime, model)
    return 0


if __name__ == "__main__":
    sys.exit(main())
