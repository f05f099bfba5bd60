"""Power cuts of the QEMU guest in mid-rollout, with systemd, the boot gate and ext4."""

import json
import time
from dataclasses import dataclass
from itertools import pairwise

from tests.faults import toy
from tests.support.lab import Lab, wait_for

PARTS = 60
"""So many that the swap, at the end of the stop, lasts long enough to be hit."""
STEPS = ("staging", "stopping", "starting", "committing")
UNIT = """\
[Service]
{gate}
TimeoutStartSec=600
ExecStart={folder}/venv/bin/python -m vllm /run/toy.starts
[Install]
WantedBy=default.target
"""
_FOLDER = "/srv/toy"
_TREE = "find . -name '*.py' -printf '%m %p\\n' -exec md5sum {} + | sort"
_PATIENCE = 600


@dataclass(frozen=True)
class Cut:
    step: str
    undone_by_the_gate: bool
    serves: str


class PowerRig:
    def __init__(self, guest, folder):
        self.guest = guest
        self.lab = Lab(folder)
        self._durations = {}
        self._trees = {}

    def __enter__(self):
        guest, site = self.guest, toy.build(self.lab.folder / "site", PARTS)
        guest.run(f"mkdir {_FOLDER} && python3 -m venv --without-pip {_FOLDER}/venv")
        guest.upload(site, f"{_FOLDER}/site")
        guest.run(f"cd {_FOLDER} && mv site/* venv/lib/python3.*/site-packages/")
        self._write_unit("")
        guest.run("systemctl enable --now toy")
        self._trees["stock"] = self._tree()
        variables = {
            **guest.variables("root"),
            "vllm_python": f"{_FOLDER}/venv/bin/python",
            "vllm_url": "http://127.0.0.1:8099",
            "sparkctl_state_dir": f"{_FOLDER}/state",
            "vllm_service": {"kind": "systemd", "unit": "toy", "memory_timeout": 0},
        }
        self.lab.write("inventory/hosts.yml", {"all": {"hosts": {"box": variables}}})
        self._rehearse("alpha")
        gate = guest.run(f"echo {_FOLDER}/state/*/gate").stdout.strip()
        self._write_unit(f"ExecStartPre={gate}")
        self._rehearse("bravo")
        guest.run("sync")
        self.mark = "bravo"
        return self

    def __exit__(self, *_):
        self.lab.close()
        if not self.guest.is_on():
            self.guest.power_on()
        self.guest.run("systemctl disable --now toy; rm /etc/systemd/system/toy.service")
        self.guest.run(f"rm -rf {_FOLDER} /run/toy.starts")

    def cut_during(self, step, share):
        """Cut once `share` of the step's usual time has passed. The controller dies too."""
        before, wanted = self.mark, "alpha" if self.mark == "bravo" else "bravo"
        toy.want(self.lab.project, wanted, PARTS)
        controller = self.lab.launch("rollout")
        assert any(line.rstrip().endswith(step) for line in controller.stderr), "no such step"
        time.sleep(self._durations[step] * share)
        self.guest.power_cut()
        controller.kill()
        said = controller.stderr.read()
        self.guest.power_on()

        self.mark = self._served()
        assert self.mark in (before, wanted), f"it serves {self.mark}"
        assert self.mark == wanted or "committed" not in said, "a reported commit was lost"
        assert self._tree() == self._trees[self.mark]
        state = json.loads(self.guest.run(f"cat {_FOLDER}/state/*/state.json").stdout)
        files = state["history"][-1]["change"]["release"]["files"]
        assert f"vllm/part_{self.mark}/__init__.py" in [file["path"] for file in files]
        phase = self.guest.run(f"ls {_FOLDER}/state/*/phase.*", check=False).stdout
        return Cut(step, "restored" in phase, self.mark)

    def prove_originals(self):
        self.lab.run("rollback", "--to", "stock")
        assert self._tree() == self._trees["stock"]
        wait_for(lambda: self._served() == "stock", timeout=_PATIENCE)

    def _rehearse(self, mark):
        toy.want(self.lab.project, mark, PARTS)
        events = json.loads(self.lab.run("rollout", "--json").stdout)["events"]
        for event, following in pairwise(events):
            self._durations[event["text"]] = following["at"] - event["at"]
        self._trees[mark] = self._tree()

    def _write_unit(self, gate):
        self.guest.write("/etc/systemd/system/toy.service", UNIT.format(gate=gate, folder=_FOLDER))
        self.guest.run("systemctl daemon-reload")

    def _served(self):
        wait = "until [ -s /run/toy.starts ]; do sleep 1; done; tail -n 1 /run/toy.starts"
        return self.guest.run(wait, timeout=_PATIENCE).stdout.strip()

    def _tree(self):
        return self.guest.run(f"cd {_FOLDER}/venv/lib/*/site-packages/vllm && {_TREE}").stdout
