"""A RabbitMQ node of the tests' own: its folder, its ports and its epmd are shared with no other."""

import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import trustme

from tests.support.services import free_port, program

USER, PASSWORD = "agent", "p@ss/w:rd%41 密码"
_BIN = "/usr/lib/rabbitmq/bin"
_CONFIG = """[{rabbit, [
  {tcp_listeners, [{"127.0.0.1", %(port)d}]},
  {ssl_listeners, [{"127.0.0.1", %(tls_port)d}]},
  {ssl_options, [{cacertfile, "%(folder)s/ca.pem"}, {certfile, "%(folder)s/server.pem"},
                 {verify, verify_peer}, {fail_if_no_peer_cert, true}]},
  {load_definitions, "%(folder)s/definitions.json"},
  {max_message_size, 300000},
  {disk_free_limit, 1000000}
]}].
"""


class RabbitMQ:
    def __init__(self, folder):
        self.port, self.tls_port, self.ca = free_port(), free_port(), trustme.CA()
        self._folder, self._delays = folder, False
        self.ca.cert_pem.write_to_path(folder / "ca.pem")
        self.ca.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        rights = {"user": USER, "configure": ".*", "write": "^(?!locked)", "read": ".*"}
        definitions = {
            "users": [{"name": USER, "password": PASSWORD, "tags": ""}],
            "vhosts": [{"name": "/"}, {"name": "商店/a"}],
            "permissions": [{**rights, "vhost": "/"}, {**rights, "vhost": "商店/a"}],
        }
        (folder / "definitions.json").write_text(json.dumps(definitions))
        (folder / "rabbitmq.config").write_text(
            _CONFIG % {"port": self.port, "tls_port": self.tls_port, "folder": folder}
        )
        (folder / "plugins").write_text("[].")
        # Schedulers that spin while idle would starve the rest of a small machine.
        calm = "+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false"
        self._env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(free_port()),
            "ERL_FLAGS": f"{calm} -kernel inet_dist_use_interface {{127,0,0,1}}",
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "logs"),
            # With this the script becomes the node, rather than its parent.
            "RABBITMQ_ALLOW_INPUT": "1",
        }

    def start(self, stack):
        server = program("rabbitmq-server", _BIN)
        self._spawn(stack, program("epmd"))
        node = self._spawn(stack, server, "-noinput")
        deadline = time.monotonic() + 150
        while node.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.tls_port)) == 0:
                    return
            time.sleep(0.1)
        raise RuntimeError(f"RabbitMQ did not start:\n{(self._folder / 'output').read_text()}")

    def control(self, *args):
        command = [program("rabbitmqctl", _BIN), *args]
        subprocess.run(command, env=self._env, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def offer_delays(self, offered=True):
        """Adds the exchange type `x-delayed-message`, or takes it away."""
        if offered == self._delays:
            return
        name, source = '<<"x-delayed-message">>', Path(__file__).with_name("delaying_exchange.erl")
        load = f"""
            {{ok, Module, Code}} = compile:file("{source}", [binary]),
            code:load_binary(Module, "", Code),
            rabbit_registry:register(exchange, {name}, Module)."""
        self.control("eval", load if offered else f"rabbit_registry:unregister(exchange, {name}).")
        self._delays = offered

    def _spawn(self, stack, *command):
        with (self._folder / "output").open("ab") as log:
            process = subprocess.Popen(
                command, env=self._env, cwd=self._folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process


@contextmanager
def rabbitmq_server():
    with tempfile.TemporaryDirectory(prefix="rabbitmq-") as folder, ExitStack() as stack:
        server = RabbitMQ(Path(folder))
        server.start(stack)
        yield server
