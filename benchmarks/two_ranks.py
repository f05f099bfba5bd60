"""A real vLLM of two ranks on the CPU: a release lands on both, and then each trial is made.

    python -m benchmarks.two_ranks [crash] [kill]

`crash` rolls out a release that fails, which rolls both back. `kill` ends rank 0, after which the
supervisors must bring both back.

Each rank has a network namespace and an sshd of its own, and gets its rank arguments from the
inventory. A bridge joins them to the controller, and to nothing else. It needs root and `ip`.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from sparkctl.agent.discovery.commandline import flag, is_server
from sparkctl.agent.supervisor import PEER_SECONDS
from sparkctl.sandbox import processes
from sparkctl.sandbox.host import build_host
from sparkctl.sandbox.install import install_runtime, library_env
from sparkctl.sandbox.models import fetch_model
from sparkctl.sandbox.steps import Silent
from tests.support.lab import Lab, snapshot, wait_for
from tests.support.sshd import QUICK, public_key, running_sshd
from tests.support.standin import CRASH

ADDRESSES = {"head": "192.0.2.1", "worker": "192.0.2.2"}
CONTROLLER = "192.0.2.254"
PAIR = ["--tensor-parallel-size=2", "--distributed-executor-backend=mp"]


def ip(*commands, wrapper=()):
    subprocess.run(
        [*wrapper, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True
    )


@contextmanager
def machine(folder, address):
    """Gives the variables that reach its sshd."""
    # This machine's systemd would run the supervisor outside the namespace.
    hide = "! test -d /run/systemd || mount -t tmpfs none /run/systemd"
    holder = ["unshare", "--net", "--mount", "sh", "-ec", f"{hide}; echo; exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as namespace:
        namespace.stdout.readline()
        inside = ["nsenter", f"--target={namespace.pid}", "--net", "--mount"]
        ip(f"link add name {folder.name} up master lan type veth peer eth0 netns {namespace.pid}")
        ip("link set lo up", "link set eth0 up", f"addr add {address}/24 dev eth0", wrapper=inside)
        with running_sshd(folder / "ssh", [*QUICK, f"ListenAddress {address}:22"], inside) as sshd:
            sshd.known_hosts.write_text(f"{address} {public_key(sshd.host_key)}\n")
            yield sshd.variables(port=22) | {"ansible_host": address}


def crash(lab, ranks, play):
    trees = [snapshot(rank.site_packages) for rank in ranks]
    lab.want(CRASH, **play | {"patchsets": [*play["patchsets"], CRASH["name"]]})
    print(lab.run("rollout", expect=1).stdout, flush=True)
    assert [snapshot(rank.site_packages) for rank in ranks] == trees
    lab.want(**play)


def kill(lab, ranks, play):
    def servers():
        found = (each for each in processes.marked(lab.folder) if is_server(each.argv()))
        return {flag(each.argv(), "--node-rank"): each for each in found}

    def answers():
        time.sleep(5)
        ask = f"import urllib.request; urllib.request.urlopen('{ranks[0].url}/health')"
        head = servers().get("0")
        inside = head and ["nsenter", f"--target={head.pid}", "--net", sys.executable, "-c", ask]
        return inside and not subprocess.run(inside, capture_output=True).returncode

    def supervisors_notes():
        return [next(it.folder.glob("state/*/supervisor.log")).read_text() for it in ranks]

    before = servers()
    time.sleep(6 * PEER_SECONDS)
    assert (servers(), supervisors_notes()) == (before, ["", ""])
    os.killpg(os.getpgid(before["0"].pid), signal.SIGKILL)
    wait_for(answers, "the ranks to join again", timeout=1800)
    assert not any(server.is_alive() for server in before.values())
    print(*supervisors_notes(), sep="\n", flush=True)
    assert [text.count("; start ") for text in supervisors_notes()] == [1, 1]


def roll_out_and_try(runtime, model, trials):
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
        lab.write("inventory/hosts.yml", {"lab": {"hosts": hosts, "vars": {"vllm_cluster": "a"}}})

        argv, env = ranks[0].argv, {**ranks[0].env, **library_env(Silent())}
        del env["VLLM_HOST_IP"], env["VLLM_CACHE_ROOT"]
        env |= {"GLOO_SOCKET_IFNAME": "eth0", "SPARKCTL_KV_GROUP_SIZE": "auto"}
        play = {
            "model": str(model.folder),
            "args": [*argv[argv.index(str(model.folder)) + 1 :], *PAIR],
            "env": env | processes.mark(lab.folder),
            "patchsets": ["kv-group-size"],
            "checks": {"health": {"timeout": 1800}},
        }
        lab.want(**play)
        print(lab.run("rollout").stdout, flush=True)
        stack.callback(lab.run, "stop", "--remove")
        for trial in trials:
            trial(lab, ranks, play)
        print(lab.run("verify").stdout)


def main() -> int:
    trials = [{"crash": crash, "kill": kill}[name] for name in sys.argv[1:]] or [crash, kill]
    runtime = install_runtime(Silent())
    model = fetch_model("hybrid", runtime, Silent())
    library_env(Silent())
    if "IN_NAMESPACE" not in os.environ:  # The downloads are done, so the network can go.
        return subprocess.call(["unshare", "--net", "env", "IN_NAMESPACE=1", *sys.orig_argv])
    roll_out_and_try(runtime, model, trials)
    return 0


if __name__ == "__main__":
    sys.exit(main())
