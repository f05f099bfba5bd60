"""A machine for the rig with two installs, and a server that knows how it was started."""

import json
import re
from unittest.mock import patch

from sparkctl.agent import web
from sparkctl.agent.messages import HttpReply
from tests.faults import toy
from tests.faults.rig import Machine, Rig, Server
from tests.support.lab import snapshot

_MODELS = json.dumps({"data": [{"id": "toy"}], "choices": [{"text": "hi"}]}).encode()


class LaunchedServer(Server):
    def __init__(self, site, marks):
        super().__init__(site, marks)
        self.next_launch = None
        self.log = []

    def start(self):
        if self.marks.exists():
            return
        launch = self.next_launch
        self.site = self.site.with_name(launch.vllm_python.rpartition("/")[2])
        super().start()
        self.log = [f"serving {self.starts[-1]}", "Application startup complete."]
        how = [self.site.name, launch.service.command, launch.service.env.get("VLLM_API_KEY")]
        self.marks.with_name("launch").write_text(json.dumps(how))

    def launch(self):
        """Its install's name, its command and its key."""
        return tuple(json.loads(self.marks.with_name("launch").read_text()))

    def search_log(self, patterns, limit):
        return {it: [line for line in self.log if re.search(it, line)] for it in patterns}

    def answer(self, url, headers):
        if not self.marks.exists():
            return HttpReply(0, error="refused")
        key = self.launch()[2]
        if "/v1/" in url and key and headers.get("Authorization") != f"Bearer {key}":
            return HttpReply(401)
        return HttpReply(200, b"" if url.endswith("/metrics") else _MODELS)


class TwoInstalls(Machine):
    def __init__(self, folder):
        super().__init__(folder)
        self.installs = [self.site, toy.build(folder / "disk/newer", version="0.30.0")]
        self.server = LaunchedServer(self.site, folder / "served")

    def service(self, launch):
        self.server.next_launch = launch
        return self.server

    def tree(self):
        return {
            f"{install.name}/{path}": facts
            for install in self.installs
            for path, facts in snapshot(install).items()
            if ".sparkctl" not in path
        }


class Upgrading(Rig):
    """Each release has a command of its own, and bravo has an install to itself."""

    def __init__(self, folder, ranks=1):
        super().__init__(folder, ranks, kind=_KnowsItsLaunch)

    def roll_out(self, mark, **options):
        for machine in self.machines:
            self.hosts[machine.folder.name] |= {
                "vllm_python": str(machine.installs[mark != "bravo"]),
                "vllm_service": {"kind": "process", "command": mark},
            }
        self.write_inventory()
        return super().roll_out(mark, **options)


class _KnowsItsLaunch(TwoInstalls):
    def serves(self):
        """A release that runs under another's launch is not that release."""
        marks = super().serves()
        if marks in (None, "stock"):
            return marks
        own = self.installs[marks != "bravo"].name, marks, None
        return marks if self.server.launch() == own else f"{marks} as {self.server.launch()}"


def answering(machines):
    """Lets the agent's requests reach the servers, each at the port of its number."""

    def request(url, body, headers, *_):
        return machines[int(url.split(":")[2].split("/")[0]) - 1].server.answer(url, headers)

    return patch.object(web, "request", request)
