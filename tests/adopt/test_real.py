"""Real vLLM, started by hand and reached over real SSH."""

import json

import pytest
import yaml

from sparkctl.agent import procfs
from tests.support import standin
from tests.support.lab import HEALTH_AND_LOGS
from tests.support.vllm import answers, serving

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1800)]

OWN = {"MY_OWN": "it's $HOME", "VLLM_LOGGING_LEVEL": "INFO"}
FILE, LINE = "vllm/v1/engine/core.py", "logger = init_logger(__name__)\n"


def patch(name, code):
    edit = {"file": FILE, "find": LINE, "replace": f"{LINE}{code}\n"}
    return {"name": name, "version": "1.0.0", "summary": "For a test.", "edits": [edit]}


BAD = patch(
    "bad",
    'if os.environ.get("MY_OWN"):\n    raise OSError("a bad patch")',
)
GOOD = patch("good", 'logger.info("a good patch")') | {"confirm": ["a good patch"]}


def running(host):
    """The pid, the arguments and the variables of the host's server."""
    [server] = [
        each
        for each in procfs.processes()
        if "serve" in each.argv() and each.argv()[0].startswith(str(host.folder))
    ]
    return server.pid, server.argv()[server.argv().index("serve") :], server.environment()


def test_adopt_a_bad_patch_and_a_good_one_take_three_commands(make_vllm_host, sshd, lab):
    host = make_vllm_host()
    given = sshd.variables() | {"sparkctl_state_dir": str(lab.folder / "state"), "vllm_boot": False}
    reach = ["--hosts", "box,", "-e", json.dumps(given)]
    with serving(host, OWN):
        pid, arguments, _ = running(host)
        found = json.loads(lab.run("doctor", *reach, "--json").stdout)["hosts"]["box"]["servers"]
        [suggested] = [each["variables"] for each in found if f"{host.url}:" in each["summary"]]
        assert (host.env | OWN).keys() <= suggested["vllm_service"]["env"].keys()

        lab.run("adopt", *reach, "--set", f"port={host.url.rpartition(':')[2]}")
        assert running(host)[0] == pid
        [play] = yaml.safe_load((lab.project / "playbooks/site.yml").read_text())
        for patchset, code, outcome in [(BAD, 1, "rolled-back"), (GOOD, 0, "committed")]:
            standin.write_patchset(lab.project, patchset)
            wanted = {"patchsets": [patchset["name"]], "checks": HEALTH_AND_LOGS}
            lab.write("playbooks/site.yml", [play | wanted])
            ended = lab.run("rollout", "--json", expect=code)
            assert ended.outcomes == [outcome], ended.stdout
            _, now, variables = running(host)
            assert now == arguments
            assert (host.env | OWN).items() <= variables.items()
            assert answers(host)
