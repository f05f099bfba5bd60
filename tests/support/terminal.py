"""Runs a command in a real pseudo-terminal, and shows the screen as its user would see it."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time

import pyte

# It makes the terminal the command's own, so that Ctrl-C signals it, even under a runner that
# ignores SIGINT.
_ADOPT = """
import fcntl, os, signal, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
"""
_OVERRIDES = ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE")
_FAINT, _ITALIC = 2, 3


class Screen(pyte.Screen):
    """pyte has no faint text, so italics stand for it."""

    def select_graphic_rendition(self, *codes):
        super().select_graphic_rendition(*(_ITALIC if code == _FAINT else code for code in codes))


class Terminal:
    def __init__(self, argv, cwd, *, columns=100, rows=50, env=None):
        self.screen = Screen(columns, rows)
        self.written = b""
        self._stream = pyte.ByteStream(self.screen)
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        inherited = {name: value for name, value in os.environ.items() if name not in _OVERRIDES}
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", _ADOPT, *map(str, argv)],
            cwd=cwd,
            env={**inherited, "TERM": "xterm-256color", "PYTHONUTF8": "1", **(env or {})},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        )
        os.close(theirs)

    @property
    def lines(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip().split("\n")

    @property
    def text(self):
        return "\n".join(self.lines)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def wait_for(self, text, timeout=90):
        """Returns the screen at that moment."""
        deadline = time.monotonic() + timeout
        while text not in self.text:
            assert self._read(deadline), f"it ended without showing {text!r}:\n{self.text}"
        return self.text

    def finish(self, timeout=120):
        deadline = time.monotonic() + timeout
        while self._read(deadline):
            pass
        return self.process.wait()

    def hang_up(self):
        if self._ours is not None:
            os.close(self._ours)
            self._ours = None

    def close(self):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    def _read(self, deadline):
        ready, _, _ = select.select([self._ours], [], [], max(deadline - time.monotonic(), 0))
        if not ready or time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting:\n{self.text}")
        try:
            data = os.read(self._ours, 1 << 16)
        except OSError:  # Linux ends a terminal's output with EIO
            return False
        self.written += data
        self._stream.feed(data)
        return bool(data)
