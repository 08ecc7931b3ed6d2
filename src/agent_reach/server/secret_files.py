"""The secret files, outside its home, that the gateway's settings and libraries are pointed to."""

import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import parse_qsl

from agent_reach.server.settings import Settings

_VARIABLES = (
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CONFIG_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "PGPASSFILE",
    "PGSERVICEFILE",
    "PGSSLKEY",
    "OTEL_EXPORTER_OTLP_CLIENT_KEY",
    "OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY",
    "SSLKEYLOGFILE",
    # Where systemd puts a service's secrets.
    "CREDENTIALS_DIRECTORY",
)
_URL_KEYS = ("passfile", "sslkey", "ssl_keyfile")


def secret_files(settings: Settings, environment: Mapping[str, str] = os.environ) -> list[Path]:
    named = [settings.tls_key or settings.tls_cert, *map(environment.get, _VARIABLES)]
    for url in filter(None, (settings.database_url, settings.redis_url)):
        query = parse_qsl(url.get_secret_value().partition("?")[2])
        named += (value for key, value in query if key in _URL_KEYS)
    return [Path(path).expanduser().absolute() for path in named if path]
