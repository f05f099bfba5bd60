"""A real vLLM of two ranks on the CPU: a release lands on both, and a crash rolls both back.

python -m benchmarks.two_ranks
"""

import tempfile
from contextlib import closing
from pathlib import Path

from sparkctl.sandbox import processes
from sparkctl.sandbox.host import build_host, unused_port
from sparkctl.sandbox.install import install_runtime, library_env
from sparkctl.sandbox.models import fetch_model
from sparkctl.sandbox.steps import Silent
from tests.support.lab import Lab, snapshot
from tests.support.standin import CRASH

PLAY = {"env": {"SPARKCTL_KV_GROUP_SIZE": "auto"}, "checks": {"health": {"timeout": 900}}}


def main() -> None:
    runtime = install_runtime(Silent())
    model = fetch_model("hybrid", runtime, Silent())
    pair = ["--tensor-parallel-size=2", "--nnodes=2", "--distributed-executor-backend=mp"]
    pair += ["--master-addr=127.0.0.1", f"--master-port={unused_port()}"]
    with tempfile.TemporaryDirectory() as top, closing(Lab(Path(top))) as lab:
        env = {**library_env(Silent()), **processes.mark(lab.folder)}
        ranks = [
            build_host(Path(top, name), runtime, model, env=env, serve_args=[*pair, *own])
            for name, own in [("head", []), ("worker", ["--node-rank=1", "--headless"])]
        ]
        hosts = {h.folder.name: h.variables() | {"vllm_rank": n} for n, h in enumerate(ranks)}
        shared = {"vllm_cluster": "pair", "ansible_connection": "local"}
        lab.write("inventory/hosts.yml", {"lab": {"hosts": hosts, "vars": shared}})

        lab.want(patchsets=["kv-group-size"], **PLAY)
        print(lab.run("rollout", "-v").stdout, flush=True)
        trees = [snapshot(rank.site_packages) for rank in ranks]
        lab.want(CRASH, patchsets=["kv-group-size", CRASH["name"]], **PLAY)
        print(lab.run("rollout", expect=1).stdout, flush=True)
        assert [snapshot(rank.site_packages) for rank in ranks] == trees
        lab.want(patchsets=["kv-group-size"], **PLAY)
        print(lab.run("verify").stdout)


if __name__ == "__main__":
    main()
