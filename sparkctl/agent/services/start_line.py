"""A line of shell that a user wrote to start the server: what it is given, and what it reads.

The line is read and never run, so a word whose value only the shell could tell is passed over.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import AgentError
from ..settings import Launch

FILES_VARIABLE = "SPARKCTL_FILES"

_MAX_SCRIPT_BYTES = 256 * 1024
_TOKEN = re.compile(
    r"""(?P<comment>(?<!\S)\#[^\n]*)
      | (?P<heredoc><<-?\s*['"]?(?P<end>\w+)['"]?.*?\n\s*(?P=end)$)
      | (?P<output>(?:\d|&)?>[>|&]?)
      | (?P<separator>[;&|\n()`]+)
      | (?P<word>(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$\([^()]*\)|[^\s;&|()<>`'"\\])+)
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_QUOTING = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)|([^'"\\]+)""", re.DOTALL)
_ALL_ARGUMENTS = re.compile(r"(?<!\\)\$\{?[@*]")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_CONDITION = re.compile(r"\|\||(?<![\w./-])(?:if|case|test|\[\[?)\s")
_UNKNOWN = "\0"

_PREFIX = re.compile(r"exec|nohup|setsid|env|export|sudo|nice|time|if|then|else|while|do|[{!]")
_SHELL = re.compile(r"(?:ba|da|z)?sh|source|\.")
_PYTHON = re.compile(r"python[\d.]*")
_WRITERS = {"cp", "mv", "rm", "ln", "tee", "sed", "touch", "curl", "wget", "install", "yq"}
_SERVER_FILE_FLAGS = {"--config", "--chat-template", "--tool-parser-plugin", "--env-file"}
_COMPOSE_FILES = [
    f"{stem}{middle}.{suffix}"
    for stem in ("compose", "docker-compose")
    for middle in ("", ".override")
    for suffix in ("yaml", "yml")
]
# Package managers and releases change these, and neither is an edit of how the server starts.
_INSTALLED = re.compile(r"^/(usr/)?s?bin/|/(site|dist)-packages/|/bin/(vllm|ray|activate)$")


def with_arguments(line: str, launch: Launch) -> str:
    """The line, with the play's model and arguments as its "$@"."""
    return f"set -- {shlex.join(launch.arguments)}\n{line}" if launch.arguments else line


def files_variable(launch: Launch, state_folder: Path) -> dict[str, str]:
    return {FILES_VARIABLE: str(launch.files_folder(state_folder))} if launch.files else {}


def refuse_play_keys(launch: Launch, reason: str, *, takes_files: bool = False) -> None:
    """For a service that the play's `model`, `args` and `files` could not reach."""
    given = {"model": launch.model, "args": launch.args, "files": launch.files and not takes_files}
    if keys := [f"`{key}`" for key, value in given.items() if value]:
        raise AgentError(f"the play's {' and '.join(keys)} can't reach the server: {reason}")


@dataclass(frozen=True)
class StartLine:
    text: str
    cwd: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Its whole environment."""

    def check_takes(self, launch: Launch) -> None:
        """Refuse what the play gives and the line would ignore."""
        words = (token["word"] or "" for token in _TOKEN.finditer(self.text))
        expanded = (part[2] or part[4] or "" for word in words for part in _QUOTING.finditer(word))
        if not any(map(_ALL_ARGUMENTS.search, expanded)):
            texts = self.texts() if launch.files else []
            refuse_play_keys(
                launch,
                'its start line in vllm_service never uses "$@", as in `vllm serve "$@"`',
                takes_files=any(FILES_VARIABLE in text for text in texts),
            )

    def files(self) -> list[Path]:
        """The scripts that it runs, and the configuration that it or they name."""
        reader = self._read()
        return [path for path in reader.inputs() if _text_of(path)]

    def texts(self) -> list[str]:
        """The line itself, and the contents of its `files`."""
        return [self.text, *map(_text_of, self.files())]

    def obstacles(self) -> list[str]:
        """What it needs and would no longer find."""
        folder = os.path.expanduser(self.cwd or ".")
        if is_gone(Path(folder)):
            return [f"the folder that it starts in, {folder}, is gone"]
        if _CONDITION.search(self.text):
            return []
        reader = self._read()
        needed = (path for path in reader.inputs() if reader.read[path])
        return [f"{path}, which its start needs, is gone" for path in needed if is_gone(path)]

    def _read(self) -> "_Reader":
        reader = _Reader({**self.env, FILES_VARIABLE: _UNKNOWN})  # The release holds those.
        reader.follow(self.text, Path(os.path.expanduser(self.cwd or ".")).absolute())
        return reader


@dataclass
class _Reader:
    variables: dict[str, str]
    read: dict[Path, bool] = field(default_factory=dict)
    """Each file, and whether the line itself can't do without it."""
    written: set[Path] = field(default_factory=set)

    def inputs(self) -> list[Path]:
        return [p for p in self.read if p not in self.written and not _INSTALLED.search(str(p))]

    def follow(
        self, text: str, cwd: Path | None, script: Path | None = None, *, needed: bool = True
    ) -> None:
        if script:
            text = re.sub(r"""\$\(dirname "?\$\{?(0|BASH_SOURCE\S*?)\}?"?\)""", "${_HERE}", text)
        for words, outputs in _commands(text):
            self.variables["_HERE"] = str(script.parent) if script else _UNKNOWN
            self.written.update(filter(None, (_path(self._expand(each), cwd) for each in outputs)))
            argv = self._without_prefixes([self._expand(word) for word in words])
            if argv[:1] in (["cd"], ["pushd"]):
                cwd = _path(argv[-1], cwd) if argv[1:] else Path.home()
            elif argv:
                self._follow_command(argv, cwd, needed=needed)

    def _follow_command(self, argv: list[str], cwd: Path | None, *, needed: bool) -> None:
        program, *operands = argv
        name = os.path.basename(program)
        if name in _WRITERS:
            self.written.update(filter(None, (_path(word, cwd) for word in operands)))
        elif _SHELL.fullmatch(name) and (line := _value_of(operands, "-c", "-lc", "-ec")):
            self.follow(line[0], cwd, needed=needed)
        elif name in ("tmux", "screen"):
            for word in operands:
                self.follow(word, cwd, needed=False)
        elif name == "docker-compose" or (name == "docker" and "compose" in operands[:3]):
            self._follow_compose(operands, cwd, needed=needed)
        elif name in ("docker", "podman", "ssh"):  # Their other words name files elsewhere.
            for word in _value_of(operands, "--env-file"):
                self._add(_path(word, cwd), needed=needed)
        else:
            found = program if "/" in program else shutil.which(program, path=self._search_path())
            self._follow_script(_path(found or _UNKNOWN, cwd), cwd, needed=needed)
            if _SHELL.fullmatch(name) or (_PYTHON.fullmatch(name) and not _is_inline(operands)):
                script = next((word for word in operands if not word.startswith("-")), _UNKNOWN)
                self._follow_script(_path(script, cwd), cwd, needed=needed and "/" in script)
            for word in operands:  # behind a wrapper, such as `timeout 900` or `sudo -u me`
                if word.endswith(".sh"):
                    self._follow_script(_path(word, cwd), cwd, needed=False)
            # A launcher may read these in its container, and a template may be given as text.
            recipes = [word for word in operands if word.endswith((".yaml", ".yml"))]
            for word in (*_value_of(operands, *_SERVER_FILE_FLAGS), *recipes):
                is_file = word.endswith((".yaml", ".yml", ".jinja", ".py"))
                self._add(_path(word, cwd), needed=needed and is_file and name == "vllm")

    def _follow_script(self, path: Path | None, cwd: Path | None, *, needed: bool) -> None:
        if path and path not in self.read:
            self._add(path, needed=needed)
            text = "" if _INSTALLED.search(str(path)) else _text_of(path)
            if path.suffix != ".py" and "python" not in text.partition("\n")[0]:
                self.follow(text, cwd, path, needed=False)

    def _follow_compose(self, operands: list[str], cwd: Path | None, *, needed: bool) -> None:
        verbs = (at for at, word in enumerate(operands) if word in ("up", "start", "run", "logs"))
        options = operands[: next(verbs, None)]
        named = [_path(word, cwd) for word in _value_of(options, "-f", "--file")]
        folders = [_path(word, cwd) for word in _value_of(options, "--project-directory")]
        project = [*folders, *(path and path.parent for path in named), cwd][0]
        for path in (*named, *(_path(word, cwd) for word in _value_of(options, "--env-file"))):
            self._add(path, needed=needed)
        for name in (*([] if named else _COMPOSE_FILES), ".env"):
            self._add(_path(name, project), needed=False)

    def _add(self, path: Path | None, *, needed: bool) -> None:
        if path:
            self.read[path] = needed or self.read.get(path, False)

    def _without_prefixes(self, argv: list[str]) -> list[str]:
        """From the program on, past `A=1`, `nohup`, `sudo -n` and the like."""
        for at, word in enumerate(argv):
            if assigned := _ASSIGNMENT.fullmatch(word):
                self.variables[assigned[1]] = assigned[2]
            elif not _PREFIX.fullmatch(os.path.basename(word)) and not word.startswith("-"):
                return argv[at:]
        return []

    def _search_path(self) -> str:
        return self.variables.get("PATH", os.defpath).replace(_UNKNOWN, "")

    def _expand(self, word: str) -> str:
        def substitute(text: str) -> str:
            text = _VARIABLE.sub(lambda name: self.variables.get(name[1] or name[2], "$"), text)
            return re.sub(r"[$`*]", _UNKNOWN, text)

        parts = _QUOTING.finditer(re.sub(r"^~(?=/|$)", "${HOME}", word))
        return "".join(part[1] or part[3] or substitute(part[2] or part[4] or "") for part in parts)


def _commands(text: str) -> Iterator[tuple[list[str], list[str]]]:
    """Each simple command's words, and the files that its output goes to."""
    words: list[str] = []
    outputs: list[str] = []
    is_output = False
    for token in _TOKEN.finditer(text.replace("\\\n", "") + "\n"):
        if token["word"]:
            (outputs if is_output else words).append(token["word"])
        elif token["heredoc"]:
            outputs += re.findall(r">\s*(\S+)", token["heredoc"].partition("\n")[0])
        elif token["separator"]:
            yield words, outputs
            words, outputs = [], []
        is_output = bool(token["output"])


def _value_of(words: list[str], *flags: str) -> list[str]:
    """Every value of those flags, after a space or an equals sign."""
    values = []
    for word, following in zip(words, [*words[1:], _UNKNOWN], strict=False):
        name, equals, value = word.partition("=")
        if name.replace("_", "-") in flags:
            values.append(value if equals else following)
    return values


def _is_inline(operands: list[str]) -> bool:
    """Whether Python is given a module or code, and not a script."""
    options = next((at for at, word in enumerate(operands) if not word.startswith("-")), None)
    return any(word.startswith(("-m", "-c", "-X", "-W")) for word in operands[:options])


def _path(word: str, cwd: Path | None) -> Path | None:
    if not word or _UNKNOWN in word or not (cwd or word.startswith("/")):
        return None
    return Path(os.path.normpath(os.path.join(cwd or "/", word)))


def _text_of(path: Path) -> str:
    """Empty unless it is a small text file."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _MAX_SCRIPT_BYTES:
            text = path.read_bytes().decode("utf-8-sig", errors="replace")
            return "" if "\0" in text else text or "\n"
    return ""


def is_gone(path: Path) -> bool:
    """A file that only another user can see is not."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
