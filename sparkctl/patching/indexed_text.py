"""A file's content that takes thousands of edits in time linear in their number.

Each edit must occur exactly once, so a plain search would read the whole file for every edit.
Here the file is cut into blocks, and one pass notes the blocks in which each search text begins.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import ahocorasick

BLOCK_BYTES = 1024
KEY_BYTES = 256
"""A search text is indexed by this much of its start."""


@dataclass(frozen=True, slots=True)
class Occurrence:
    block: int
    offset: int
    starts_line: bool
    ends_file: bool


class IndexedText:
    def __init__(self, content: bytes, needles: Collection[bytes] = ()) -> None:
        """`needles` are the texts that will be searched for. With none, any can be, unindexed."""
        self._joined: bytes | None = content
        self._blocks = [content]
        self._candidates: dict[bytes, set[int]] = defaultdict(set)
        self._automaton = ahocorasick.Automaton()
        for key in {needle[:KEY_BYTES] for needle in needles if needle}:
            self._automaton.add_word(key.decode("latin-1"), key)
        if content and self._automaton:
            self._blocks = [
                content[at : at + BLOCK_BYTES] for at in range(0, len(content), BLOCK_BYTES)
            ]
        if self._automaton:
            self._automaton.make_automaton()
            for block in range(len(self._blocks)):
                self._index(block)

    def __bytes__(self) -> bytes:
        if self._joined is None:
            self._joined = b"".join(self._blocks)
        return self._joined

    def occurrences(self, needle: bytes) -> Iterator[Occurrence]:
        """Overlapping ones count. An empty needle occurs only in an empty text."""
        if not needle:
            yield from () if any(self._blocks) else [Occurrence(0, 0, True, True)]
            return
        for block in self._candidates[needle[:KEY_BYTES]] if self._automaton else [0]:
            window = self._window(block, len(needle))
            offset = window.find(needle)
            while 0 <= offset < len(self._blocks[block]):
                before = window[offset - 1 : offset] if offset else self._byte_before(block)
                ends_file = offset + len(needle) == len(window)
                yield Occurrence(block, offset, before in (b"", b"\n"), ends_file)
                offset = window.find(needle, offset + 1)

    def replace(self, at: Occurrence, length: int, new: bytes) -> None:
        blocks, block = self._blocks, at.block
        left_to_cut = at.offset + length - len(blocks[block])
        blocks[block] = blocks[block][: at.offset] + new + blocks[block][at.offset + length :]
        while left_to_cut > 0:
            block += 1
            blocks[block], left_to_cut = (
                blocks[block][left_to_cut:],
                left_to_cut - len(blocks[block]),
            )
        self._joined = None
        # A new occurrence may begin a little before the edit. Old entries are only a wasted look.
        block, reach = at.block, KEY_BYTES + len(blocks[at.block]) - at.offset
        while self._automaton and block >= 0 and reach > 0:
            self._index(block)
            block, reach = block - 1, reach - len(blocks[block])

    def _index(self, block: int) -> None:
        window = self._window(block, KEY_BYTES).decode("latin-1")
        for last, key in self._automaton.iter(window):
            if last - len(key) + 1 < len(self._blocks[block]):
                self._candidates[key].add(block)

    def _window(self, block: int, beyond: int) -> bytes:
        """The block, and that many bytes after it."""
        parts = [self._blocks[block]]
        while beyond > 0 and (block := block + 1) < len(self._blocks):
            parts.append(self._blocks[block][:beyond])
            beyond -= len(parts[-1])
        return b"".join(parts)

    def _byte_before(self, block: int) -> bytes:
        earlier = (self._blocks[at] for at in reversed(range(block)))
        return next(filter(None, earlier), b"")[-1:]
