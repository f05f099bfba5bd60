"""What a power cut may leave of a folder, if only fsync promises anything.

Data that was not synced is lost. Each folder's entries are either all as they were at its last
fsync, or all as they are now, whatever happened to the other folders.
"""

import os
import shutil
import stat
from pathlib import Path


def image_of(folder):
    return Disk(folder, hold=False).image(lost_folders=(), lose_data=False)


def put_back(folder, image):
    shutil.rmtree(folder)
    for path, mode, data in image:
        if data is None:
            (folder / path).mkdir()
        else:
            (folder / path).write_bytes(data)
        (folder / path).chmod(mode)


class Disk:
    def __init__(self, folder, *, hold=True):
        self._folder = Path(folder)
        self._modes, self._now = {}, {}
        self._held = {} if hold else None
        self._root = self._look(self._folder)
        self._synced = dict(self._now)

    def close(self):
        for descriptor in self._held.values():
            os.close(descriptor)

    def sync(self, path):
        inode = self._look(Path(path))
        self._synced[inode] = self._now[inode]

    def images(self):
        self._look(self._folder)
        dirty = {
            inode
            for inode, entries in self._now.items()
            if isinstance(entries, dict) and entries != self._synced.get(inode, {})
        }
        losses = [set(), dirty, *({one} for one in dirty), *(dirty - {one} for one in dirty)]
        return {self.image(lost, lose_data=True) for lost in losses}

    def image(self, lost_folders, lose_data):
        def entries(path, inode):
            content = self._now[inode]
            if isinstance(content, bytes):
                yield (
                    path,
                    self._modes[inode],
                    self._synced.get(inode, b"") if lose_data else content,
                )
                return
            yield path, self._modes[inode], None
            names = self._synced.get(inode, {}) if inode in lost_folders else content
            for name in sorted(names):
                yield from entries(f"{path}/{name}", names[name])

        return tuple(entries(".", self._root))

    def _look(self, path):
        facts = path.lstat()
        inode = facts.st_ino
        if self._held is not None and inode not in self._held:
            self._held[inode] = os.open(path, os.O_PATH)  # or its number could be used again
        self._modes[inode] = stat.S_IMODE(facts.st_mode)
        if stat.S_ISDIR(facts.st_mode):
            self._now[inode] = {entry.name: self._look(entry) for entry in path.iterdir()}
        else:
            self._now[inode] = path.read_bytes()
        return inode
