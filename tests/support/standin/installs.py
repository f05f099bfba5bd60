"""Installs the stand-in, runs it, and asks it what it loaded."""

import base64
import contextlib
import hashlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
import venv
from dataclasses import dataclass
from pathlib import Path

PACKAGE = Path(__file__).with_name("package")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Install:
    python: Path
    site_packages: Path

    def command(self, port, *flags):
        # -E: PYTHONUNBUFFERED and PYTHONDONTWRITEBYTECODE would hide real faults.
        serve = ["-E", "-m", "vllm", "serve", "--port", str(port), *flags]
        return shlex.join([str(self.python), *serve])


def build_site_packages(root, version="0.29.0"):
    """Put the `vllm` package in `root`, with the metadata that pip would write."""
    shutil.copytree(PACKAGE, root / "vllm", ignore=shutil.ignore_patterns("__pycache__"))
    (root / "vllm/_version.py").write_text(f'__version__ = "{version}"\n')
    info = root / f"vllm-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n")
    (info / "INSTALLER").write_text("pip\n")
    files = sorted([*(root / "vllm").rglob("*.py"), *info.iterdir()])
    rows = [_record_row(root, file) for file in files]
    (info / "RECORD").write_text("".join(rows) + f"{info.name}/RECORD,,\n")
    return root


def _record_row(root, file):
    content = file.read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{file.relative_to(root)},sha256={digest},{len(content)}\n"


def install(root, version="0.29.0"):
    venv.create(root, symlinks=True)
    site_packages = root / "lib/python{}.{}/site-packages".format(*sys.version_info)
    return Install(root / "bin/python", build_site_packages(site_packages, version))


def loaded(port):
    """What the server on this port runs, or None while nothing answers.

    `marks` has the MARK of each of MARKED_FILES as imported, so stale bytecode shows; `files` has
    each file's SHA-256 at the start; `env` has the STANDIN_* and SPARKCTL_* variables; `requests`
    counts the other requests by path; and there are `pid` and `engine_pid`.
    """
    try:
        with _DIRECT.open(f"http://127.0.0.1:{port}/standin", timeout=10) as reply:
            return json.load(reply)
    except OSError:
        return None


@contextlib.contextmanager
def serving(install, port, *flags, env=None):
    """A server that sparkctl did not start. Yields its process once it answers."""
    process = subprocess.Popen(
        shlex.split(install.command(port, *flags)),
        env=os.environ | (env or {}),
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        deadline = time.monotonic() + 30
        while not loaded(port):
            assert process.poll() is None, "the stand-in exited"
            assert time.monotonic() < deadline, "the stand-in did not answer"
            time.sleep(0.02)
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
