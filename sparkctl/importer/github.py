"""Fetches a pull request or a commit from GitHub's REST API, pinned to one commit."""

import http.client
import os
import re
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from email.message import Message
from typing import TypeVar
from urllib.parse import urlsplit

import pydantic

from sparkctl import __version__
from sparkctl.documents.files import MAX_BYTES
from sparkctl.errors import BadInput, Refused
from sparkctl.patching.model import Source

Reply = TypeVar("Reply", bound=pydantic.BaseModel)

PUBLIC_API = "https://api.github.com"
_VLLM = "vllm-project/vllm"
_REPOSITORY = r"(?P<repository>\w[\w.-]*/[\w.-]*\w[\w.-]*)"
_SHORTHAND = re.compile(rf"(?:vllm|{_REPOSITORY})#(?P<number>\d+)", re.ASCII)
_PAGE = re.compile(
    rf"/{_REPOSITORY}/(?:(?:commit|pull/\d+/(?:commits|changes))/(?P<commit>[0-9a-fA-F]{{7,64}})"
    r"|pull/(?P<number>\d+)(?:/(?:files|changes|commits|checks))?)(?:\.diff|\.patch|/)?",
    re.ASCII,
)
_JSON, _DIFF = "application/vnd.github+json", "application/vnd.github.diff"
_TIMEOUT = 30
_ATTEMPTS = 3
_MAX_WAIT = 10
_TOKEN_HINT = "Set GITHUB_TOKEN: a token raises the limit, and opens private repositories."


@dataclass(frozen=True)
class Reference:
    """A pull request, or one commit."""

    api: str
    repository: str
    number: str | None
    commit: str | None

    def __str__(self) -> str:
        where = "vllm" if self.repository == _VLLM else self.repository
        return f"{where}#{self.number}" if self.number else f"{where}@{self.commit}"

    @property
    def default_name(self) -> str:
        return f"pr-{self.number}" if self.number else f"commit-{self.commit!s:.7}"


@dataclass(frozen=True)
class Download:
    source: Source
    description: str
    diff: bytes
    notes: list[str]


def parse_reference(text: str) -> Reference | None:
    """None for what is neither `vllm#1`, `owner/name#1` nor a URL."""
    if found := _SHORTHAND.fullmatch(text):
        return Reference(_own_api(), found["repository"] or _VLLM, found["number"], None)
    url = re.match(r"(https?://(?:[^/@]*@)?([^/?#]+)|(?:www\.)?github\.com(?=/))([^?#]*)", text)
    if url is None:
        return None
    page = _PAGE.fullmatch(url[3])
    if page is None:
        raise BadInput(
            "that is not the URL of a pull request or a commit on GitHub",
            "It should end in /pull/NUMBER or /commit/HASH. Download any other diff yourself.",
        )
    is_public = (url[2] or "github.com").lower().removeprefix("www.") == "github.com"
    # GitHub Enterprise has its API under /api/v3.
    api = _own_api() if is_public else f"{text.partition(':')[0]}://{url[2]}/api/v3"
    return Reference(api, page["repository"], page["number"], page["commit"])


def download(reference: Reference) -> Download:
    return _pull_request(reference) if reference.number else _commit(reference)


class _Head(pydantic.BaseModel):
    sha: str


class _PullRequest(pydantic.BaseModel):
    html_url: str
    title: str
    body: str | None = None
    state: str = "open"
    merged: bool = False
    head: _Head


class _CommitMessage(pydantic.BaseModel):
    message: str


class _Commit(pydantic.BaseModel):
    html_url: str
    sha: str
    commit: _CommitMessage


def _pull_request(reference: Reference) -> Download:
    """The diff does not name its commit, so the head must be the same before and after it."""
    path = f"pulls/{reference.number}"
    pull = _get_json(reference, path, _PullRequest)
    for _ in range(_ATTEMPTS):
        diff, head = _get(reference, path, _DIFF), pull.head.sha
        pull = _get_json(reference, path, _PullRequest)
        if pull.head.sha == head:
            fate = "is merged" if pull.merged else "was closed without being merged"
            return Download(
                Source(url=pull.html_url, commit=head),
                f"{pull.title}\n\n{pull.body or ''}".replace("\r\n", "\n").strip(),
                diff,
                [] if pull.state == "open" else [f"{reference} {fate}"],
            )
    raise Refused(f"{reference} keeps getting new commits", "Try again in a minute.")


def _commit(reference: Reference) -> Download:
    commit = _get_json(reference, f"commits/{reference.commit}", _Commit)
    diff = _get(reference, f"commits/{commit.sha}", _DIFF)
    return Download(Source(url=commit.html_url, commit=commit.sha), commit.commit.message, diff, [])


def _get_json(reference: Reference, path: str, shape: type[Reply]) -> Reply:
    try:
        return shape.model_validate_json(_get(reference, path, _JSON))
    except pydantic.ValidationError:
        raise Refused(f"{reference}: {reference.api} does not answer as GitHub does") from None


def _get(reference: Reference, path: str, accept: str) -> bytes:
    opener = urllib.request.build_opener(_Authorize())
    opener.addheaders = [("Accept", accept), ("User-Agent", f"sparkctl/{__version__}")]
    attempts_left = _ATTEMPTS
    while True:
        attempts_left -= 1
        try:
            url = f"{reference.api}/repos/{reference.repository}/{path}"
            with opener.open(url, timeout=_TIMEOUT) as response:
                return _body(reference, response)
        except urllib.error.HTTPError as error:
            error.close()
            wait = _rate_limit_wait(error.code, error.headers)
            if wait is None or wait > _MAX_WAIT or not attempts_left:
                raise _refusal(reference, error.code, wait) from None
            time.sleep(wait)
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise Refused(
                f"{reference} can't be fetched from {reference.api}: {cause}",
                "Behind a proxy, set HTTPS_PROXY. Offline, import a copy of its diff.",
            ) from None


def _body(reference: Reference, response: http.client.HTTPResponse) -> bytes:
    body = response.read(MAX_BYTES + 1)
    if len(body) > MAX_BYTES:
        raise BadInput(f"{reference}: larger than the limit of {MAX_BYTES >> 20} MiB")
    if response.length:  # A diff that is cut between two files would look whole.
        raise ConnectionError("the reply was cut short")
    return body


class _Authorize(urllib.request.BaseHandler):
    """Gives the token to the user's own API, after a redirect too, and to no other server."""

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise BadInput("GITHUB_TOKEN holds a character that an HTTP header can't carry")
        if token and urlsplit(request.full_url)[:2] == urlsplit(_own_api())[:2]:
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        return request

    https_request = http_request


def _own_api() -> str:
    return (os.environ.get("GITHUB_API_URL") or PUBLIC_API).rstrip("/")


def _rate_limit_wait(status: int, headers: Message) -> float | None:
    """The seconds until GitHub takes requests again, if a rate limit is why it refused."""
    if status not in (403, 429):
        return None
    retry_after, reset = headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
    if retry_after.isdecimal():
        return float(retry_after)
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(float(reset) - time.time(), 1)
    return 60 if status == 429 else None


def _refusal(reference: Reference, status: int, wait: float | None) -> Refused | BadInput:
    if wait is not None:
        minutes = f"{wait // 60 + 1:.0f} min"
        return Refused(f"{reference}: GitHub's rate limit is used up for {minutes}", _TOKEN_HINT)
    if status in (404, 422):
        kind = "pull request" if reference.number else "commit"
        hint = "If its repository is private, set GITHUB_TOKEN."
        return BadInput(f"{reference}: GitHub has no such {kind}", hint)
    hints = {
        401: "GITHUB_TOKEN is wrong or has expired. A public repository needs none.",
        403: _TOKEN_HINT,
        406: "Its diff is too large for GitHub's API. Make it with git, and import that file.",
    }
    return Refused(f"{reference}: GitHub answered with HTTP {status}", hints.get(status, ""))
