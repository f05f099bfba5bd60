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

rm /etc/ssh/ssh_host_*
install -m 600 /root/host_key /etc/ssh/ssh_host_ed25519_key
install -m 644 /root/client_key.pub /etc/ssh/authorized_keys
cat >/etc/ssh/sshd_config.d/tests.conf <<CONF
HostKey /etc/ssh/ssh_host_ed25519_key
AuthorizedKeysFile /etc/ssh/authorized_keys
KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org
CONF
sed -i '/pam_motd/d' /etc/pam.d/sshd

# The files of a small Docker image: Python, two shells and the usual tools.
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
tar -C /image -cf /root/image.tar .
rm -r /image
