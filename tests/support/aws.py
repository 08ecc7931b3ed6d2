"""moto's server on loopback, standing in for AWS."""

import os
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import boto3
import pytest

from tests.support.services import free_port

REGION = "eu-west-1"
KEYS = {"access_key_id": "dummy-key-id", "secret_access_key": "dummy-secret-access-key"}
# With these, boto3 reads none of this machine's files and looks for no metadata address.
ISOLATED = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ACCESS_KEY_ID": "dummy-gateway-key-id",
    "AWS_SECRET_ACCESS_KEY": "dummy-gateway-secret-access-key",
    "AWS_DEFAULT_REGION": REGION,
    "no_proxy": "127.0.0.1",
}


class Aws:
    def __init__(self, url):
        self.url = url
        # For a gateway whose own identity is to be used.
        self.env = ISOLATED | {"AWS_ENDPOINT_URL": url}

    def call(self, service, operation, **params):
        keys = {f"aws_{name}": value for name, value in KEYS.items()}
        with closing(boto3.client(service, REGION, endpoint_url=self.url, **keys)) as client:
            return getattr(client, operation)(**params)

    def provider(self, secret_id, **more):
        """A credential's provider, with keys of its own."""
        where = {"secret_id": secret_id, "region": REGION, "endpoint_url": self.url}
        return {"type": "aws_secrets_manager", **where, **KEYS, **more}


@contextmanager
def aws_server():
    """While it runs, this process and those it starts know no other AWS."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    aws = Aws(f"http://127.0.0.1:{port}")
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(command, env=os.environ | ISOLATED, **quiet) as process,
    ):
        try:
            for name, value in aws.env.items():
                patch.setenv(name, value)
            give_up = time.monotonic() + 90
            while not _is_open(port):
                assert process.poll() is None and time.monotonic() < give_up, "moto did not start"
                time.sleep(0.05)
            yield aws
        finally:
            process.kill()


def _is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
