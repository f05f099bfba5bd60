"""Drains a program's stderr, so that it never blocks, and keeps the end to explain a failure."""

import threading
from collections.abc import Callable

from sparkctl.text import printable

_BYTES = 4096
_LINES = 8
_LAST_WORDS_SECONDS = 2


class ErrorTail:
    def __init__(
        self,
        read: Callable[[], bytes],
        prompt: bytes = b"",
        on_prompt: Callable[[], None] = lambda: None,
    ) -> None:
        self._tail = b""
        self._drainer = threading.Thread(
            target=self._drain, args=(read, prompt, on_prompt), daemon=True
        )
        self._drainer.start()

    def text(self) -> str:
        """The last lines, for a program that has ended; it waits a little for them."""
        self._drainer.join(_LAST_WORDS_SECONDS)
        lines = printable(self._tail.decode(errors="replace")).splitlines()
        return "\n".join([line for line in lines if line.strip("@ \t")][-_LINES:])

    def _drain(
        self, read: Callable[[], bytes], prompt: bytes, on_prompt: Callable[[], None]
    ) -> None:
        while data := read():
            tail = self._tail + data
            self._tail = tail.replace(prompt, b"")[-_BYTES:]
            if prompt and prompt in tail:
                on_prompt()
