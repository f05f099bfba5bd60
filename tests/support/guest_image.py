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
    "docker.io docker-compose docker-registry apparmor cron sudo procps linux-image-cloud-amd64"
)
# Debian 12 has Docker 20.10. Sparks have 28 or later, which these programs of Debian 14 are.
RECENT_DOCKER = ("sbin/dockerd", "bin/docker", "bin/containerd", "bin/containerd-shim-runc-v2")
RECENT_SOURCE = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirror} forky main"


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
        self._run("rm", "-rf", "--one-file-system", "root", "recent", self.disk)
        self._unpack_recent_docker()
        programs = " ".join(f"recent/usr/{program}" for program in RECENT_DOCKER)
        self._run(
            "mmdebstrap",
            "--variant=minbase",
            f"--include={PACKAGES}",
            "--dpkgopt=force-unsafe-io",
            "--customize-hook=copy-in host_key client_key.pub /root",
            '--customize-hook=mkdir "$1/opt/recent-docker"',
            f"--customize-hook=copy-in {programs} /opt/recent-docker",
            f"--customize-hook=upload '{SETUP}' /root/setup.sh",
            '--customize-hook=chroot "$1" sh /root/setup.sh',
            "bookworm",
            "root",
        )
        for name in ("vmlinuz", "initrd.img"):
            shutil.copy(next(self.folder.glob(f"root/boot/{name}-*")), self.folder / name)
        self._run("mke2fs", "-q", "-t", "ext4", "-d", "root", self.disk, "4G")
        self._run("rm", "-rf", "--one-file-system", "root", "recent")

    def accelerator(self):
        """/dev/kvm can exist and yet run nothing, so a kernel has to show that it boots there."""
        verdict = self.folder / "accelerator"
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if not verdict.exists() or verdict.read_text().split()[0] != boot:
            verdict.write_text(f"{boot} {'kvm' if self._boots_on_kvm() else 'tcg'}")
        return verdict.read_text().split()[1]

    def _unpack_recent_docker(self):
        """With this machine's apt and its settings, but with lists of our own."""
        folder = self.folder / "recent"
        (folder / "lists").mkdir(parents=True)
        listing = ["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)"]
        sources = subprocess.check_output(listing, text=True).split()
        mirror = [source for source in sources if source.endswith("/debian/")]
        assert mirror, "this machine's apt has no Debian mirror"
        (folder / "sources.list").write_text(RECENT_SOURCE.format(mirror=mirror[0]))
        places = {
            "Etc::SourceList": folder / "sources.list",
            "Etc::SourceParts": folder / "none",
            "State::Lists": folder / "lists",
            "Cache": folder,
        }
        apt = ["apt-get", *(f"-oDir::{name}={path}" for name, path in places.items())]
        self._run(*apt, "update", "--error-on=any")
        self._run(*apt, "download", "docker.io", "docker-cli", "containerd")
        for package in self.folder.glob("*.deb"):
            self._run("dpkg", "--extract", package, folder)
            package.unlink()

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
