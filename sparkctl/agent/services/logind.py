"""What systemd's logind does with this user's processes once they have logged out."""

import os
import re
import shlex
from pathlib import Path

from .. import procfs
from ..shell import run

_LINGERING = Path("/var/lib/systemd/linger")
_OWN_GROUPS = Path("/proc/self/cgroup")
_MANAGER = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_SETTINGS = ("KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")


def is_lingering() -> bool:
    """Whether this user's own units run without a login."""
    return (_LINGERING / procfs.user_name(os.geteuid())).exists()


def kills_at_logout() -> bool:
    """Whether all that we start ends with our login, by the rules of logind.conf(5)."""
    groups = _OWN_GROUPS.read_text() if _OWN_GROUPS.exists() else ""
    if not (session := re.search(r"/user-(\d+)\.slice/session-[^/]+\.scope", groups)):
        return False
    answer = run(["busctl", "get-property", *_MANAGER, *_SETTINGS], 30)
    if answer.exit_code != 0:
        return False
    # Each line is a type and a value, such as `b true` or `as 1 "me"`.
    kills, only, spared = map(shlex.split, answer.output.splitlines()[-3:])
    user = procfs.user_name(int(session[1]))
    if user in (spared[2:] or ["root"]):
        return False
    return user in only[2:] if only[2:] else kills[1] == "true"
