"""What the agent and the controller tell each other. A hash is a SHA-256 in hex."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Install:
    root: str
    """The site-packages folder that holds vLLM."""
    python_version: tuple[int, int]
    vllm_version: str | None
    identity: str
    """Changes when another build of vLLM is installed, and not when it is patched."""


NO_INSTALL = Install("", (0, 0), None, "")


@dataclass(frozen=True)
class FileChange:
    """One file's change of hash. None stands for no file."""

    path: str
    old: str | None
    new: str | None
    mode: int | None = None
    """Of a file that a release deletes, so that it comes back as it was; or of a private one."""
    link: str | None = None
    """Where the pristine file led, if it was a symlink."""


@dataclass(frozen=True)
class ServiceStatus:
    running: bool
    """True from the moment that `start` returns, while the model still loads too."""
    start_id: str | None = None
    """Differs for every start, whoever made it."""
    started_at: float | None = None
    """Seconds since the epoch, by the host's clock."""
    restarts: int = 0
    """How often a restart policy or a shell loop has started it again since sparkctl did."""
    foreign: str | None = None
    """Describes a process that holds the server's port and is not this service."""
    detail: str = ""
    elsewhere: str | None = None
    """Where the server listens, if it does and not at its URL."""


@dataclass(frozen=True)
class HttpReply:
    status: int
    """0 when no answer came; `error` then says why."""
    body: bytes = b""
    seconds: float = 0
    line_times: tuple[float, ...] = ()
    """For an event stream, when each `data:` line arrived, in seconds since the request."""
    error: str = ""
    late: bool = False
    """It ran out of time. `body` and `line_times` have what came until then."""
    began: float = 0
    """In a replay, the seconds from its start until this request was sent."""
    misconfigured: bool = False
    """No waiting will bring an answer: the URL, or the trust in its certificate, is wrong."""
    reset: bool = False
    """The connection was reset before any answer, as it is when the port's backlog is full."""


@dataclass(frozen=True)
class Call:
    """One request of a replay."""

    path: str
    body: bytes
    delay: float = 0
    """It is sent no sooner than this many seconds into the replay."""


@dataclass(frozen=True)
class Reading:
    """What the server and its host did during a replay."""

    metrics_before: bytes = b""
    metrics_after: bytes = b""
    waited: float = 0
    """Seconds that the server's busiest thread waited for a core that other programs had."""
    memory: int | None = None
    """Bytes that the server's processes held at the end."""


@dataclass(frozen=True)
class Replay:
    replies: tuple[HttpReply, ...]
    """In the order of the calls."""
    seconds: float
    reading: Reading = Reading()


@dataclass(frozen=True)
class CommandResult:
    exit_code: int | None
    """None when it ran out of time."""
    output: str
