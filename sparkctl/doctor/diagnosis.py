"""Visits hosts over the same connection as every other command, and changes nothing there."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import ParamSpec, Protocol, TypeVar

from sparkctl.agent import loader
from sparkctl.agent.discovery.findings import Machine
from sparkctl.agent.host import Host
from sparkctl.agent.redaction import redact
from sparkctl.agent.settings import Launch, SystemdSettings
from sparkctl.agent.survey import Survey
from sparkctl.doctor import findings
from sparkctl.doctor.findings import Finding, Report
from sparkctl.doctor.suggestions import machine_of, suggest
from sparkctl.errors import Exit
from sparkctl.inventory import Target
from sparkctl.text import counted
from sparkctl.transport import check_endpoint, open_pipe
from sparkctl.transport.client import Client, HostError, Verb
from sparkctl.transport.connect import transport_of
from sparkctl.transport.pipe import Endpoint, Unreachable

P = ParamSpec("P")
R = TypeVar("R")

_AT_ONCE = 32
_PATIENCE = 1800


class Ask(Protocol):
    def __call__(self, verb: Verb[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...


@contextmanager
def connected(endpoint: Endpoint) -> Iterator[Ask]:
    """A connection that holds no lease, to a host that need not be in any inventory."""
    pipe = open_pipe(endpoint, loader.command(endpoint.python, "serve"))
    with closing(Client(pipe, silence=60, timeout=endpoint.timeout)) as client:

        def ask(verb: Verb[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
            return client.result(verb, client.send(verb, *args, **kwargs), _PATIENCE)

        yield ask


def diagnose(targets: Sequence[Target]) -> Iterator[Report]:
    """Visits the hosts in parallel, and gives their reports in order."""
    for target in targets:
        check_endpoint(target.endpoint)
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        yield from pool.map(lambda target: _report(target, targets), targets)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _report(target: Target, targets: Sequence[Target]) -> Report:
    diagnosis = _Diagnosis(target)
    found = [
        replace(each, detail=redact(each.detail, target.secrets)) for each in diagnosis.findings()
    ]
    if (machine := diagnosis.machine) is None:
        return Report(target.name, found, met_a_bug=diagnosis.met_a_bug)
    # One machine may be in the inventory several times, once for each of its servers.
    launches = [each.launch for each in targets if machine_of(each) == machine_of(target)]
    launches.append(diagnosis.launch)
    servers = [suggest(server, machine.user, launches) for server in machine.servers]
    return Report(target.name, found, servers, diagnosis.met_a_bug)


class _Diagnosis:
    """Unlike a rollout's link, it goes on without an install, and never takes the host."""

    _agent: Ask

    def __init__(self, target: Target) -> None:
        self._target = target
        self.launch = target.launch
        self.machine: Machine | None = None
        self.met_a_bug = False

    def findings(self) -> Iterator[Finding]:
        try:
            with connected(self._target.endpoint) as self._agent:
                yield from self._check_all()
        except (Unreachable, HostError) as error:
            yield Finding("connection", "fail", error.message, error.hint)

    def _check_all(self) -> Iterator[Finding]:
        survey, about_vllm = self._survey()
        folders = [survey.folder] if survey else [self.launch.state_dir]
        if survey and not _is_in_container(self.launch):
            folders.append(f"{survey.install.root}/vllm")
        machine = self.machine = self._ask(Host.examine, folders)
        way = transport_of(self._target.endpoint)
        yield Finding("connection", "ok", f"{way}, as {machine.user}")
        yield Finding("python", "ok", f"{machine.python_version} at {machine.python}")
        yield from about_vllm
        yield findings.rights(machine)
        yield findings.disk(machine.folders)
        if self.launch.service is None:
            running = counted(len(machine.servers), "vLLM server")
            yield Finding(
                "service", "warn", f"no release or vllm_service yet; found {running} running"
            )
        elif survey:
            yield from self._service(survey, machine)

    def _survey(self) -> tuple[Survey | None, list[Finding]]:
        try:
            survey = self._ask(Host.open, self.launch, self._target.name)
        except HostError as error:
            return None, [Finding("vllm", "fail", error.message)]
        if self.launch.service is None and survey.state.committed:
            self.launch = survey.state.release.launch  # sparkctl runs it, from a play
        if self.launch.service is None and self.launch.vllm_python == Launch.vllm_python:
            return None, []
        if survey.site.error:
            return None, [Finding("vllm", "fail", survey.site.error)]
        return survey, list(findings.install(survey))

    def _service(self, survey: Survey, machine: Machine) -> Iterator[Finding]:
        try:
            self._ask(Host.check_service)
        except HostError as error:
            yield Finding("service", "fail", error.message)
            return
        yield findings.service(survey.service)
        # The key is for our server alone, never for a stranger on its port.
        if survey.service.running and self.launch.listens and not survey.service.foreign:
            key = self.launch.api_key
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            reply = self._ask(Host.http, "/v1/models", None, headers, 30)
            yield findings.api(reply, self.launch.url, has_key=bool(key))
        if isinstance(self.launch.service, SystemdSettings):
            yield self._boot_gate(self.launch.service, f"{survey.folder}/gate", machine.user)
        if machine.kills_at_logout:
            yield findings.logout()

    def _boot_gate(self, settings: SystemdSettings, gate: str, user: str) -> Finding:
        show = f"systemctl show --{settings.scope} --property=ExecStartPre,User"
        command = f'XDG_RUNTIME_DIR=/run/user/$(id -u) {show} -- "$UNIT"; test -e "$GATE"'
        result = self._ask(Host.run, command, {"UNIT": settings.unit, "GATE": gate}, 60)
        installed, is_user = result.exit_code == 0, settings.scope == "user"
        return findings.boot_gate(result.output, gate, user, installed=installed, is_user=is_user)

    def _ask(self, verb: Verb[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return self._agent(verb, *args, **kwargs)
        except HostError as error:
            self.met_a_bug |= error.exit_code == Exit.BUG
            raise


def _is_in_container(launch: Launch) -> bool:
    service = launch.service
    if service and service.kind == "command":
        return bool(service.image or service.container)
    is_image = launch.runtime is not None and launch.runtime.image is not None
    return is_image or bool(service and service.kind == "container")
