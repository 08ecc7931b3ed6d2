"""A real Vault, in memory, on a free loopback port. KV v2 is mounted at `secret`."""

import ssl
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.services import free_port, program


class Vault:
    def __init__(self, folder, tls):
        listen = f"127.0.0.1:{free_port()}"
        self.url = f"{'https' if tls else 'http'}://{listen}"
        self.token = f"root-{uuid.uuid4().hex}"
        # With `tls`, the authority's certificate in PEM.
        self.ca = None
        self._folder, self._tls = folder, tls
        mode = ["-dev-tls", f"-dev-tls-cert-dir={folder}"] if tls else ["-dev"]
        options = [f"-dev-listen-address={listen}", f"-dev-root-token-id={self.token}", "-dev-no-store-token"]
        command = [program("vault"), "server", *mode, *options]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, env={"HOME": str(folder)}, stdout=log, stderr=log)

    def ask(self, method, path, body=None, token=None):
        """The response, whatever its status."""
        verify = ssl.create_default_context(cadata=self.ca) if self._tls else False
        headers = {"X-Vault-Token": token or self.token}
        url = f"{self.url}/v1/{path}"
        return httpx.request(
            method, url, json=body, headers=headers, verify=verify, trust_env=False, timeout=30
        )

    def call(self, method, path, body=None):
        """The answer to a request that must succeed, as root."""
        response = self.ask(method, path, body)
        assert response.is_success, response.text
        return response.json() if response.content else {}

    def mount(self, kind, path=None):
        self.call("POST", f"sys/mounts/{path or kind}", {"type": kind})

    def policy(self, name, rules):
        """`rules` gives each path's capabilities."""
        text = "\n".join(f'path "{path}" {{ capabilities = {list(may)} }}' for path, may in rules.items())
        self.call("PUT", f"sys/policies/acl/{name}", {"policy": text.replace("'", '"')})

    def approle(self, name, policies, **options):
        """A new AppRole's `role_id` and `secret_id`."""
        if "approle/" not in self.call("GET", "sys/auth")["data"]:
            self.call("POST", "sys/auth/approle", {"type": "approle"})
        role = f"auth/approle/role/{name}"
        self.call("POST", role, {"token_policies": policies, **options})
        return {
            "role_id": self.call("GET", f"{role}/role-id")["data"]["role_id"],
            "secret_id": self.call("POST", f"{role}/secret-id")["data"]["secret_id"],
        }

    def wait_until_ready(self):
        give_up = time.monotonic() + 90
        while self.process.poll() is None and time.monotonic() < give_up:
            with suppress(httpx.TransportError, OSError, ValueError):
                self.ca = (self._folder / "vault-ca.pem").read_text() if self._tls else None
                if self.ask("GET", "secret/config").is_success:
                    return
            time.sleep(0.1)
        raise AssertionError(f"Vault did not start:\n{(self._folder / 'log').read_text()}")

    def stop(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def vault_server(tls=False):
    with tempfile.TemporaryDirectory(prefix="vault-") as folder:
        server = Vault(Path(folder), tls)
        try:
            server.wait_until_ready()
            yield server
        finally:
            server.stop()
