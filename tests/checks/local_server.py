"""The checks' `Server` over the agent's own parts, with no link and no rollout between."""

import json
import time

from sparkctl.agent import shell, web
from sparkctl.agent.replay import replay
from sparkctl.agent.services.process import ProcessService
from sparkctl.agent.settings import Launch, ProcessSettings
from sparkctl.checks import ChecksConfig, await_health

HOST = "host"


class Replaying:
    """Gives the agent's replay to whatever has `http`."""

    def replay(self, calls, *, width, watch, timeout):
        def send(path, data, seconds):
            return self.http(path, data and json.loads(data), timeout=seconds)

        return replay(send, calls, width, timeout, watch)


class LocalServer(Replaying):
    def __init__(self, folder, url, api_key=None):
        self.folder = folder
        self.url = url
        self.api_key = api_key
        self.ca_file = None
        self.service = self._service("false", {})

    def launch(self, command, env=None):
        """Restart without waiting. Returns what `await_health` takes as `replaces`."""
        previous = {HOST: self.service.status().start_id}
        self.service.stop()
        self.service = self._service(command, env or {})
        self.service.start()
        return previous

    def start(self, command, env=None):
        verdict = await_health(self, ChecksConfig(), replaces=self.launch(command, env))
        assert verdict.outcome == "pass", verdict.summary

    def _service(self, command, env):
        settings = ProcessSettings(
            kind="process",
            command=command,
            cwd=str(self.folder),
            env=dict(env),
            stop_timeout=0,
            memory_timeout=0,
        )
        return ProcessService(settings, Launch(url=self.url), self.folder / "service")

    def http(self, path, body=None, *, timeout):
        headers = {"Content-Type": "application/json"}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key}"
        data = None if body is None else json.dumps(body).encode()
        return web.request(self.url + path, data, headers, timeout, self.ca_file)

    def status(self):
        return {HOST: self.service.status()}

    def search_log(self, patterns, limit=1):
        return {HOST: self.service.search_log(patterns, limit)}

    def log_tail(self, lines):
        return {HOST: self.service.log_tail(lines)}

    def run(self, command, *, timeout):
        return shell.run_shell(command, timeout, {})

    def sleep(self, seconds):
        time.sleep(seconds)

    def progress(self, text):
        pass
