"""A real HTTP proxy that wants a login, on a free loopback port."""

import re
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.services import free_port, program

LOGIN = "gateway:the-proxys-password"


@dataclass
class Proxy:
    url: str
    log: Path

    def asked(self):
        """Each request so far, as its method and target."""
        return re.findall(r"Request \(file descriptor \d+\): (\S+ \S+)", self.log.read_text())


@contextmanager
def proxy_server(folder):
    port, log, settings = free_port(), folder / "proxy.log", folder / "proxy.conf"
    lines = [f"Port {port}", "Listen 127.0.0.1", "LogLevel Connect", f"BasicAuth {LOGIN.replace(':', ' ')}"]
    settings.write_text("\n".join([*lines, f'LogFile "{log}"', "Timeout 60", "MaxClients 50", ""]))
    process = subprocess.Popen([program("tinyproxy"), "-d", "-c", settings], stdout=subprocess.DEVNULL)
    try:
        give_up = time.monotonic() + 60
        while not _listens(port):
            assert process.poll() is None and time.monotonic() < give_up, "tinyproxy did not start"
            time.sleep(0.02)
        yield Proxy(f"http://127.0.0.1:{port}", log)
    finally:
        process.kill()
        process.wait()


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=5):
        return True
    return False
