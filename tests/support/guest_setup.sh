#!/bin/sh
# Runs once, in a chroot of the guest's freshly installed system.
set -eu

echo guest >/etc/hostname
printf '127.0.0.1 localhost guest\n::1 localhost\n' >/etc/hosts
echo '/dev/vda / ext4 defaults 0 0' >/etc/fstab
printf '[Match]\nName=en* eth0\n[Network]\nAddress=10.0.2.15/24\nGateway=10.0.2.2\n' \
    >/etc/systemd/network/wired.network
systemctl enable systemd-networkd
# Under emulation, each of these costs seconds of every boot.
systemctl mask systemd-networkd-wait-online.service apt-daily.timer apt-daily-upgrade.timer \
    dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer getty.target
mkdir -p /etc/docker /var/log/journal
echo '{"iptables": false, "ip6tables": false, "bridge": "none"}' >/etc/docker/daemon.json

useradd --create-home --shell /bin/bash --groups docker spark
useradd --create-home --shell /bin/bash plain
echo 'plain:plain-password' | chpasswd
printf 'spark ALL=(ALL) NOPASSWD: ALL\nplain ALL=(ALL) ALL\n' >/etc/sudoers.d/tests
mkdir -p /var/lib/systemd/linger
touch /var/lib/systemd/linger/spark

# A second engine, with the containerd image store, for the user `recent`. It starts on demand.
/opt/recent-docker/dockerd --version
cat >/etc/systemd/system/recent-docker.socket <<UNIT
[Socket]
ListenStream=/run/recent-docker.sock
SocketGroup=docker
SocketMode=0660
[Install]
WantedBy=sockets.target
UNIT
cat >/etc/recent-containerd.toml <<CONF
version = 3
root = "/var/lib/recent-containerd"
state = "/run/recent-containerd"
imports = []
disabled_plugins = ["io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime", "io.containerd.grpc.v1.cri"]
grpc.address = "/run/recent-containerd/containerd.sock"
CONF
cat >/etc/systemd/system/recent-containerd.service <<UNIT
[Service]
Type=notify
Environment=PATH=/opt/recent-docker:/usr/sbin:/usr/bin
ExecStart=/opt/recent-docker/containerd --config /etc/recent-containerd.toml
TimeoutStartSec=600
Delegate=yes
KillMode=process
UNIT
cat >/etc/systemd/system/recent-docker.service <<UNIT
[Unit]
Requires=recent-containerd.service
After=recent-containerd.service
[Service]
Type=notify
Environment=PATH=/opt/recent-docker:/usr/sbin:/usr/bin DOCKER_MIN_API_VERSION=1.41
ExecStart=/opt/recent-docker/dockerd --host fd:// --feature containerd-snapshotter \\
    --containerd /run/recent-containerd/containerd.sock --pidfile /run/recent-docker.pid \\
    --data-root /var/lib/recent-docker --exec-root /run/recent-docker
TimeoutStartSec=600
Delegate=yes
KillMode=process
UNIT
systemctl enable recent-docker.socket
useradd --create-home --shell /bin/bash --groups docker recent
echo 'PATH=/opt/recent-docker:$PATH' >/home/recent/.bashrc
su recent -c 'docker context create recent --docker host=unix:///run/recent-docker.sock'
su recent -c 'docker context use recent'

systemctl disable docker-registry
cat >/etc/docker/registry/config.yml <<CONF
version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: /var/lib/docker-registry}}
http: {addr: "127.0.0.1:5000"}
CONF

rm /etc/ssh/ssh_host_*
install -m 600 /root/host_key /etc/ssh/ssh_host_ed25519_key
install -m 644 /root/client_key.pub /etc/ssh/authorized_keys
cat >/etc/ssh/sshd_config.d/tests.conf <<CONF
HostKey /etc/ssh/ssh_host_ed25519_key
AuthorizedKeysFile /etc/ssh/authorized_keys
KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org
CONF
sed -i '/pam_motd/d' /etc/pam.d/sshd

# The files of a small Docker image: Python, pip, two shells and the usual tools.
cd /
programs=$(
    dpkg -L bash coreutils dash diffutils findutils grep hostname procps sed tar util-linux |
        grep -E '^(/usr)?/bin/.' | sed 's|^/bin|/usr/bin|'
    ls /usr/bin/python3 /usr/bin/python3.[0-9]*
)
libraries=$(
    ldd $programs /usr/lib/python3.*/lib-dynload/*.so 2>/dev/null |
        awk '$3 ~ /^\// { print $3 } $1 ~ /^\/lib/ { print $1 }' | sort -u | sed 's|^/lib|/usr/lib|'
)
mkdir -p /image/root /image/usr/local/bin /image/usr/lib/python3 /image/var /image/opt
mkdir -m 1777 /image/tmp
ln -s usr/bin usr/lib usr/lib64 /image/
cp -a --parents $programs /usr/lib/python3.* /usr/local/lib/python3.* /etc/passwd /etc/group /image
cp -L --parents $libraries /usr/lib/*/libgcc_s.so.1 /image
packages=$(echo /image/usr/local/lib/python3.*/dist-packages)
python3 -m zipfile -e /usr/share/python-wheels/pip-*.whl "$packages"
python3 -m compileall -q -s /image "$packages"
tar -C /image -cf /root/image.tar .
rm -r /image
