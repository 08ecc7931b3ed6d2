#!/bin/sh
# Makes a random password for each server that has none. The servers run as other users, and must read theirs.
set -eu
umask 022
cd /var/lib/agent-reach/passwords
for server in postgres valkey; do
    if [ ! -s "$server" ]; then
        /opt/agent-reach/bin/python -c 'import secrets; print(secrets.token_hex(32))' > draft
        sync draft
        mv draft "$server"
    fi
done
