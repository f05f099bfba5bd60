"""Units of many shapes under real systemd. Their programs are shell, which starts quickly."""

import functools
import os
from contextlib import ExitStack, closing

import pytest

from sparkctl.agent import loader
from sparkctl.agent.host import Host
from sparkctl.agent.lease import Claim
from sparkctl.agent.settings import Launch, SystemdSettings
from sparkctl.transport import open_pipe
from sparkctl.transport.client import Client, HostError
from sparkctl.transport.pipe import Endpoint
from tests.services.waiting import eventually
from tests.support import standin

pytestmark = [pytest.mark.guest, pytest.mark.timeout(900)]

NAME = f"shape-{os.getpid()}"
FOLDER = f"/srv/{NAME}"
PATIENCE = 180


class Agent:
    """One login, which is dear under emulation, serves all of a user's units."""

    def __init__(self, guest, user):
        variables = guest.variables(user)
        endpoint = Endpoint(
            address=variables["ansible_host"],
            port=guest.port,
            user=user,
            private_key_file=variables["ansible_ssh_private_key_file"],
            ssh_args=tuple(variables["ansible_ssh_common_args"].split()),
            timeout=PATIENCE,
        )
        self._user = user
        pipe = open_pipe(endpoint, loader.command("python3", "serve"))
        self.client = Client(pipe, silence=60, timeout=PATIENCE)

    def __call__(self, verb, *arguments):
        return self.client.result(verb, self.client.send(verb, *arguments), PATIENCE)

    def manage(self, **settings):
        launch = Launch(
            vllm_python=f"{FOLDER}/bin/python",
            state_dir=f"{FOLDER}/state/{self._user}",
            service=SystemdSettings(kind="systemd", **{"unit": NAME, **settings}),
            listens=False,
        )
        self(Host.open, launch)
        self(Host.hold, Claim("test", "a test", 900))
        return self

    def log_once_it_has(self, text):
        eventually(lambda: text in self(Host.log_tail, 50), PATIENCE)
        return self(Host.log_tail, 50)


@pytest.fixture(scope="module")
def agent(guest, tmp_path_factory):
    guest.run(f"python3 -m venv --without-pip {FOLDER} && install -d -m 1777 {FOLDER}/state")
    site = guest.run(f"echo {FOLDER}/lib/*/site-packages").stdout.strip()
    guest.upload(standin.build_site_packages(tmp_path_factory.mktemp("vllm") / "site"), site)
    with ExitStack() as logins:

        @functools.cache
        def agent(user):
            made = Agent(guest, user)
            logins.enter_context(closing(made.client))
            return made

        yield agent
    guest.run(f"rm -r {FOLDER}")


@pytest.fixture
def unit(guest, agent, request):
    """Installs a unit that runs a script, and gives the agent that manages it."""

    def unit(script, *lines, scope="system", name=None, **settings):
        name = name or f"{NAME}-{abs(hash(request.node.name))}"
        user = "root" if scope == "system" else "spark"
        guest.write(f"{FOLDER}/{name}", script)
        service = "\n".join(["[Service]", f"ExecStart=/bin/sh {FOLDER}/{name}", *lines])
        guest.write(f"/run/systemd/{scope}/{name}.service", service)
        stop = f"systemctl --{scope} stop {name}; systemctl --{scope} reset-failed {name}; true"
        request.addfinalizer(lambda: guest.run(f"rm /run/systemd/{scope}/{name}.service"))
        request.addfinalizer(lambda: guest.run(stop, user=user))
        return agent(user).manage(unit=name, scope=scope, **settings)

    return unit


def test_a_unit_that_is_slow_to_notify_and_deaf_to_sigterm_is_started_and_killed(unit, guest):
    script = "trap '' TERM; sleep 999 & echo $!; echo loading; wait"
    lines = ["Type=notify", "TimeoutSec=infinity", "KillMode=process"]
    host = unit(script, *lines, stop_timeout=1)
    host(Host.start)
    host.log_once_it_has("loading")
    assert host(Host.service_status).running
    [engine] = host(Host.search_log, [r"^\d+$"], 9)[r"^\d+$"]
    host(Host.stop)
    assert not host(Host.service_status).running
    assert not guest.run(f"cat /proc/{engine}/cmdline", check=False).stdout


def test_an_engine_that_systemd_leaves_behind_is_stopped(unit, guest):
    host = unit("sleep 999 & echo $!; echo loading; wait", "KillMode=process")
    host(Host.start)
    [engine] = filter(str.isdigit, host.log_once_it_has("loading"))
    host(Host.stop)
    assert not guest.run(f"cat /proc/{engine}/cmdline", check=False).stdout
    assert engine in host(Host.log_tail, 50)


def test_the_last_words_of_a_process_that_journald_never_saw_are_in_the_log(unit, guest):
    go = f"{FOLDER}/state/go"
    script = f"echo up; until [ -e {go} ]; do sleep 1; done; /bin/echo last words; rm {go}; exit 3"
    host = unit(script, scope="user")
    guest.run(f"install -o spark /dev/null {go}.soon")
    host(Host.start)
    host.log_once_it_has("up")
    guest.run(
        f"pid=$(systemctl show -P MainPID systemd-journald); kill -STOP $pid; mv {go}.soon {go}; "
        f"timeout 60 sh -c 'while [ -e {go} ]; do sleep 1; done'; kill -CONT $pid"
    )
    host.log_once_it_has("last words")
    eventually(lambda: "exited with code 3" in host(Host.service_status).detail, PATIENCE)


def test_a_program_that_cannot_be_run_is_explained_by_systemd(unit):
    host = unit("true", "ExecStartPre=/no/such/program")
    host(Host.start)
    eventually(lambda: "/no/such/program" in "\n".join(host(Host.log_tail, 50)), PATIENCE)
    eventually(lambda: not host(Host.service_status).running, PATIENCE)


def test_the_units_that_stop_along_with_it_start_again(unit, guest, request):
    """`idle` was not running, and `outer` needs the server only through `proxy`."""
    proxy, outer, idle = (f"{NAME}-{role}.service" for role in ("proxy", "outer", "idle"))
    host, names = unit("sleep 999", name=f"{NAME}-needed"), f"{proxy} {outer} {idle}"
    needs = {proxy: f"Requires={NAME}-needed.service", outer: f"PartOf={proxy}"}
    for name, line in (needs | {idle: f"BindsTo={proxy}"}).items():
        text = f"[Unit]\n{line}\n[Service]\nExecStart=/bin/sleep 999\n"
        guest.write(f"/run/systemd/system/{name}", text)
    request.addfinalizer(
        lambda: guest.run(f"systemctl stop {names}; cd /run/systemd/system && rm {names}")
    )

    def states():
        return guest.run(f"systemctl is-active {names}", check=False).stdout.split()

    guest.run(f"systemctl start {proxy} {outer}")
    eventually(lambda: host(Host.service_status).running, PATIENCE)
    for _ in range(2):
        host(Host.stop)
    eventually(lambda: states() == ["inactive"] * 3, PATIENCE)
    host(Host.start)
    eventually(lambda: states() == ["active", "active", "inactive"], PATIENCE)


def test_a_log_outside_the_journal_is_asked_for(unit):
    host = unit("true", f"StandardOutput=append:{FOLDER}/log")
    with pytest.raises(HostError, match="Set `log_file`"):
        host(Host.check_service)


@pytest.mark.parametrize(
    ("user", "settings", "message"),
    [
        ("root", {}, "not-found. If it is a user unit, set `scope: user`"),
        ("plain", {}, "plain may not restart .* `ansible_become: true`"),
        ("plain", {"sudo": True}, "a password is required.* ansible_become_password"),
        ("plain", {"scope": "user"}, "loginctl enable-linger plain"),
    ],
)
def test_what_would_fail_a_restart_is_refused_with_its_cure(agent, user, settings, message):
    host = agent(user).manage(**settings)
    with pytest.raises(HostError, match=message):
        host(Host.check_service)
