"""What `doctor` says about a host, and how each fact is judged."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from sparkctl.agent.discovery.findings import Folder, Machine
from sparkctl.agent.messages import HttpReply, ServiceStatus
from sparkctl.agent.survey import Survey

_MIB = 1024**2
_TOO_LITTLE = 16 * _MIB
_LITTLE = 1024 * _MIB


@dataclass(frozen=True)
class Finding:
    check: str
    state: Literal["ok", "warn", "fail"]
    detail: str
    hint: str = ""


@dataclass(frozen=True)
class Suggestion:
    """A server that runs on the host, and the inventory's variables for it."""

    summary: str
    variables: dict[str, Any]
    """Empty when too little could be found out."""
    notes: list[str]
    in_inventory: bool = False


@dataclass(frozen=True)
class Report:
    host: str
    findings: list[Finding]
    servers: list[Suggestion] = field(default_factory=list)
    met_a_bug: bool = False

    @property
    def ok(self) -> bool:
        return all(finding.state != "fail" for finding in self.findings)


def rights(machine: Machine) -> Finding:
    paths = " and ".join(folder.path for folder in machine.folders)
    if closed := [folder.path for folder in machine.folders if not folder.writable]:
        hint = "Log in as its owner, or set `ansible_become: true`."
        return Finding("rights", "fail", f"{machine.user} can't write to {closed[0]}", hint)
    return Finding("rights", "ok", f"{machine.user} can write to {paths}")


def disk(folders: list[Folder]) -> Finding:
    fullest = min(folders, key=lambda folder: folder.free_bytes)
    free = fullest.free_bytes
    amount = f"{free / _LITTLE:.1f} GiB" if free >= _LITTLE else f"{free // _MIB} MiB"
    detail = f"{amount} free for {fullest.path}"
    if free >= _LITTLE:
        return Finding("disk", "ok", detail)
    hint = "A rollout needs room for two copies of each patched file, logs and compile caches."
    return Finding("disk", "fail" if free < _TOO_LITTLE else "warn", detail, hint)


def install(survey: Survey) -> Iterator[Finding]:
    version = survey.install.vllm_version or "of unknown version"
    yield Finding("vllm", "ok", f"vLLM {version} in {survey.install.root}")
    if survey.holder:
        yield Finding("state", "warn", survey.holder)
    elif survey.state.pending:
        hint = "`sparkctl rollout` or `sparkctl rollback` settles it."
        yield Finding("state", "warn", "a change was left unfinished", hint)


def service(status: ServiceStatus) -> Finding:
    if status.foreign:
        hint = "`sparkctl adopt` takes over a vLLM server as it runs. sparkctl kills no other."
        return Finding("service", "fail", f"the port is held by {status.foreign}", hint)
    if not status.running:
        hint = "`sparkctl rollout` starts it; `sparkctl logs` shows its last start."
        return Finding("service", "warn", f"not running: {status.detail}", hint)
    if status.restarts:
        detail = f"running, but it has crashed and been restarted ({status.restarts} so far)"
        return Finding("service", "warn", detail, "See `sparkctl logs`.")
    return Finding("service", "ok", f"running: {status.detail}" if status.detail else "running")


def api(reply: HttpReply, url: str, *, has_key: bool) -> Finding:
    if reply.status == 200:
        return Finding("api", "ok", f"{url} answers" + " to vllm_api_key" * has_key)
    if reply.status in (401, 403):
        detail = "rejects vllm_api_key" if has_key else "wants an API key"
        hint = "Set vllm_api_key to the server's --api-key."
        return Finding("api", "fail", f"{url} {detail}", hint)
    if reply.status == 0:
        hint = "It may still be loading. If not, correct vllm_url."
        return Finding("api", "warn", f"{url} does not answer: {reply.error}", hint)
    detail = f"{url}/v1/models gives HTTP {reply.status}"
    return Finding("api", "fail", detail, "vllm_url must be the vLLM server's own address.")


def boot_gate(shown: str, gate: str, user: str, *, installed: bool, is_user: bool) -> Finding:
    """`shown` is systemd's account of the unit's ExecStartPre and User; the gate is `user`'s."""
    if gate in shown:
        return Finding("boot gate", "ok", "the unit runs it before each start")
    # `+` runs it as root, which a script that the server's own user can edit must not be.
    as_root = not is_user and (user == "root" or f"User={user}" not in shown.splitlines())
    path = gate.replace("%", "%%")
    line = "ExecStartPre=" + "+" * as_root + (f'"{path}"' if " " in path else path)
    when = "Add" if installed else "After the first rollout, add"
    detail = "after a power cut in mid-rollout, the unit may begin to load a mix of files"
    return Finding("boot gate", "warn", detail, f"{when} to the unit's [Service]: {line}")


def logout() -> Finding:
    detail = (
        "logind's KillUserProcesses ends what sparkctl leaves running: a server that it started, "
        "and the guard that undoes an unconfirmed change"
    )
    return Finding("logout", "warn", detail, "Turn it off in logind.conf.")
