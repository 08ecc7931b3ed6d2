#!/bin/sh
# The image's `agent-reach`. It is no mere entry point, since `docker compose exec` needs the addresses too.
set -eu
passwords=/var/lib/agent-reach/passwords
if [ -z "${AGENT_REACH_DATABASE_URL:-}" ] && [ -n "${POSTGRES_ADDRESS:-}" ]; then
    AGENT_REACH_DATABASE_URL="postgresql://agent_reach:$(cat "$passwords/postgres")@$POSTGRES_ADDRESS/agent_reach"
    export AGENT_REACH_DATABASE_URL
fi
if [ -z "${AGENT_REACH_REDIS_URL:-}" ] && [ -n "${VALKEY_ADDRESS:-}" ]; then
    AGENT_REACH_REDIS_URL="redis://:$(cat "$passwords/valkey")@$VALKEY_ADDRESS/0"
    export AGENT_REACH_REDIS_URL
fi
exec /opt/agent-reach/bin/agent-reach "$@"
