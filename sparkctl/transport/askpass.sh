#!/bin/sh
# Gives the OpenSSH client a host's password. A jump host's client, which has another process id,
# gets nothing; nor does a question about a host key or a key's passphrase.
[ "$PPID" = "$SPARKCTL_CHILD_PID" ] || exit 1
case $1 in
*"continue connecting"* | *"passphrase for"*) exit 1 ;;
esac
printf '%s\n' "$SPARKCTL_SSH_PASSWORD"
