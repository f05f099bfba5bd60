"""A release as a self-contained folder, in the form that Spark launchers call a mod.

    run.sh         runs apply.py, and then its own arguments, if any
    apply.py       needs only Python
    options.json   what to do about files that are not those planned against
    release.json   the release: each path's old and new hash
    files/HASH     the new contents

Launchers copy the folder with `docker cp`, `scp DIR/*` or rsync, so it has no links and no
dot files.
"""

from .contents import Options, write_mod_folder

__all__ = ["Options", "write_mod_folder"]
