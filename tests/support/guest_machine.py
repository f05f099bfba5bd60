"""A QEMU guest that can reach nothing, and that only this machine's loopback can reach."""

import os
import shlex
import signal
import subprocess
import threading
import time
from pathlib import Path

from sparkctl.agent import procfs
from tests.support.guest_image import QEMU
from tests.support.ports import free_port

BOOT_TIMEOUT = 600
# With norandmaps, QEMU can reuse its translations of a program from one run to the next.
KERNEL_ARGUMENTS = "root=/dev/vda rw console=ttyS0 quiet mitigations=off no_timer_check norandmaps"


class Guest:
    """Its users are root, `spark` (sudo, Docker 20.10, lingering), `plain` (sudo by password) and
    `recent` (Docker 28 or later, with the containerd image store).

    All its state is in `folder`, so another process can take over a running one.
    """

    def __init__(self, image, folder, *, outlive_us=False):
        self.image = image
        self.folder = Path(folder)
        self._outlive_us = outlive_us
        self._disk = self.folder / "disk.qcow2"

    @property
    def port(self):
        return int((self.folder / "port").read_text())

    def variables(self, user="spark"):
        """The inventory's connection variables."""
        return {
            "ansible_host": "127.0.0.1",
            "ansible_port": self.port,
            "ansible_user": user,
            "ansible_ssh_private_key_file": str(self.image.folder / "client_key"),
            "ansible_ssh_common_args": (
                f"-o UserKnownHostsFile={self.folder}/known_hosts -o ControlPath={self.folder}/%r"
            ),
            "ansible_timeout": 120,
        }

    def create(self):
        """Boot from a fresh copy-on-write disk."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "port").write_text(str(free_port()))
        key = (self.image.folder / "host_key.pub").read_text()
        (self.folder / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {key}")
        overlay = ["create", "-q", "-f", "qcow2", "-F", "raw", "-b", self.image.disk, self._disk]
        subprocess.run(["qemu-img", *overlay], check=True)
        self.power_on()

    def power_on(self):
        with (self.folder / "qemu.log").open("wb") as log:
            qemu = subprocess.Popen(
                self._qemu_command(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (self.folder / "qemu").write_text(f"{qemu.pid} {procfs.find(qemu.pid).start_ticks}")
        threading.Thread(target=qemu.wait, daemon=True).start()
        self._wait_for_ssh()

    def power_cut(self):
        """What the guest has not written to its disk is lost. `power_on` boots it again."""
        if self.is_on():
            self._qemu().send(signal.SIGKILL)
        self._wait_until_off()

    def shut_down(self):
        self.run("systemctl poweroff", check=False)
        self._wait_until_off()

    def reboot(self):
        self.shut_down()
        self.power_on()

    def is_on(self):
        return (self.folder / "qemu").exists() and self._qemu().is_alive()

    def keep_changes(self):
        """Shut down, and write this disk's changes into the image."""
        self.shut_down()
        subprocess.run(["qemu-img", "commit", "-q", self._disk], check=True)

    def run(self, script, *, user="root", stdin=b"", check=True, timeout=300):
        """Run a line of shell. The result's `stdout` and `stderr` are text."""
        ended = subprocess.run(
            [*self.ssh_command(user), script], input=stdin, capture_output=True, timeout=timeout
        )
        ended.stdout = ended.stdout.decode(errors="replace")
        ended.stderr = ended.stderr.decode(errors="replace")
        assert not (check and ended.returncode), f"{script}\n{ended.stdout}{ended.stderr}"
        return ended

    def write(self, path, content, *, user="root", mode="644"):
        data = content.encode() if isinstance(content, str) else content
        self.run(f"install -D -m {mode} /dev/stdin {shlex.quote(str(path))}", user=user, stdin=data)

    def upload(self, local, remote, *, user="root"):
        """Copy what is in a local folder."""
        archive = subprocess.check_output(["tar", "-C", local, "--exclude=__pycache__", "-c", "."])
        into = shlex.quote(str(remote))
        self.run(f"mkdir -p {into} && tar -C {into} -x --no-same-owner", user=user, stdin=archive)

    def ssh_command(self, user="root"):
        options = {
            "UserKnownHostsFile": self.folder / "known_hosts",
            "StrictHostKeyChecking": "yes",
            "BatchMode": "yes",
            "IdentitiesOnly": "yes",
            "ConnectTimeout": 30,
            # A login takes seconds under emulation, so one connection serves all commands.
            "ControlMaster": "auto",
            "ControlPath": self.folder / "%r",
            "ControlPersist": 600,
        }
        command = ["ssh", "-F", os.devnull, "-i", str(self.image.folder / "client_key")]
        command += [f"-o{name}={value}" for name, value in options.items()]
        return [*command, "-p", str(self.port), f"{user}@127.0.0.1"]

    def _qemu(self):
        return procfs.Process(*map(int, (self.folder / "qemu").read_text().split()))

    def _qemu_command(self):
        kvm = self.image.accelerator() == "kvm"
        return [
            *([] if self._outlive_us else ["setpriv", "--pdeathsig", "KILL"]),
            *(QEMU, "-nodefaults", "-display", "none", "-m", "1536", "-smp", "2" if kvm else "1"),
            *(("-accel", "kvm", "-cpu", "max") if kvm else ("-accel", "tcg")),
            *("-kernel", self.image.folder / "vmlinuz"),
            *("-initrd", self.image.folder / "initrd.img"),
            *("-append", KERNEL_ARGUMENTS),
            *("-drive", f"file={self._disk},if=virtio,cache=unsafe"),
            *("-device", "virtio-rng-pci"),
            *("-serial", f"file:{self.folder / 'console.log'}"),
            *("-nic", f"user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:{self.port}-:22"),
        ]

    def _wait_for_ssh(self):
        deadline = time.monotonic() + BOOT_TIMEOUT
        while self.run("test ! -e /run/nologin", check=False).returncode:
            assert self.is_on(), (self.folder / "qemu.log").read_text()
            assert time.monotonic() < deadline, (self.folder / "console.log").read_text()[-3000:]
            time.sleep(1)

    def _wait_until_off(self):
        deadline = time.monotonic() + BOOT_TIMEOUT
        while self.is_on():
            assert time.monotonic() < deadline, "the guest did not power off"
            time.sleep(0.05)
