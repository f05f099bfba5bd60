"""Builds the disk of a Debian guest with systemd, sshd and Docker."""

import hashlib
import os
import platform
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from sparkctl.cache import cache_dir

QEMU = "qemu-system-x86_64"
SETUP = Path(__file__).with_name("guest_setup.sh")
PACKAGES = (
    "systemd-sysv udev dbus dbus-user-session libpam-systemd openssh-server python3 python3-venv "
    "docker.io docker-compose apparmor sudo procps linux-image-cloud-amd64"
)


@dataclass(frozen=True)
class Image:
    folder: Path

    @classmethod
    def cached(cls):
        recipe = hashlib.sha256(SETUP.read_bytes() + PACKAGES.encode()).hexdigest()[:12]
        return cls(cache_dir() / "guest" / recipe)

    @property
    def disk(self):
        return self.folder / "disk.raw"

    @property
    def ready(self):
        return self.folder / "ready"

    def obstacle(self):
        """Why this machine can't have a guest, if it can't."""
        tools = [QEMU, "qemu-img", "ssh", "setpriv"]
        if not self.ready.exists():
            if os.geteuid() or platform.machine() != "x86_64":
                return "building the QEMU guest needs root on x86-64"
            tools += ["mmdebstrap", "mke2fs", "ssh-keygen"]
        missing = [tool for tool in tools if not shutil.which(tool)]
        return f"the QEMU guest needs {', '.join(missing)}" if missing else None

    def install(self):
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for key in ("host_key", "client_key"):
            (self.folder / key).unlink(missing_ok=True)
            self._run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key)
        self._run("rm", "-rf", "--one-file-system", "root", self.disk)
        self._run(
            "mmdebstrap",
            "--variant=minbase",
            f"--include={PACKAGES}",
            "--dpkgopt=force-unsafe-io",
            "--customize-hook=copy-in host_key client_key.pub /root",
            f"--customize-hook=upload '{SETUP}' /root/setup.sh",
            '--customize-hook=chroot "$1" sh /root/setup.sh',
            "bookworm",
            "root",
        )
        for name in ("vmlinuz", "initrd.img"):
            shutil.copy(next(self.folder.glob(f"root/boot/{name}-*")), self.folder / name)
        self._run("mke2fs", "-q", "-t", "ext4", "-d", "root", self.disk, "4G")
        self._run("rm", "-rf", "--one-file-system", "root")

    def accelerator(self):
        """/dev/kvm can exist and yet run nothing, so a kernel has to show that it boots there."""
        verdict = self.folder / "accelerator"
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if not verdict.exists() or verdict.read_text().split()[0] != boot:
            verdict.write_text(f"{boot} {'kvm' if self._boots_on_kvm() else 'tcg'}")
        return verdict.read_text().split()[1]

    def _boots_on_kvm(self):
        if not os.access("/dev/kvm", os.R_OK | os.W_OK):
            return False
        command = [QEMU, "-accel", "kvm", "-cpu", "max", "-nodefaults", "-display", "none"]
        command += ["-m", "256", "-no-reboot", "-serial", "stdio", "-kernel", "vmlinuz"]
        command += ["-append", "console=ttyS0 quiet panic=-1"]
        try:
            ended = subprocess.run(
                command, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=10
            )
        except subprocess.TimeoutExpired:
            return False
        return b"Unable to mount root" in ended.stdout

    def _run(self, *command):
        ended = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert ended.returncode == 0, f"{command[0]} failed:\n{ended.stderr[-3000:]}"
