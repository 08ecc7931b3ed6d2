"""The servers of a run. Each listens on a free loopback port, and stops when the run ends."""

import json
import os
import secrets
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import psycopg
from joserfc import jwt
from joserfc.jwk import RSAKey

from agent_reach.server.launch import launch

HERE = Path(__file__).parent
CUSTOMER_NAME = "Harbour Books"
TICKET_ID = "T-9"
_PLAIN_CONDITIONS = [
    "params.customer_id == 'root'",
    "params.customer_id == caller.app",
    "length(params.customer_id) > `64`",
    "length(params.customer_id) < `1`",
    "!starts_with(params.customer_id, 'C')",
    "ends_with(params.customer_id, '-internal')",
    "contains(params.customer_id, '*')",
    "contains(['C-staff', 'C-board'], params.customer_id)",
    "caller.app == 'trial' && params.customer_id != 'C-demo'",
    "caller.app == 'retired' || params.customer_id == 'C-closed'",
]


class BenchError(Exception):
    """The run cannot give honest figures."""


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    token: str  # Callers send it as a bearer token.
    home: Path | None = None  # A gateway's.
    database_url: str | None = None  # Of one that is not on SQLite.
    python: str = sys.executable  # In which a gateway is installed.
    headers: tuple[tuple[str, str], ...] = ()  # Callers send these too.

    def cli(self, *args: str, stdin: str = "") -> Any:
        command = [self.python, "-m", "agent_reach", *args, "--json"]
        env = {**os.environ, "AGENT_REACH_HOME": str(self.home)}
        done = subprocess.run(command, input=stdin, env=env, text=True, capture_output=True, timeout=300)
        if done.returncode:
            raise BenchError(f"agent-reach {' '.join(args)} failed: {done.stdout}{done.stderr}")
        return json.loads(done.stdout)

    def register(self, filename: str, text: str) -> None:
        assert self.home is not None
        (file := self.home.with_name(filename)).write_text(text)
        self.cli("connector", "register", str(file), "--tenant=bench")

    def database(self) -> closing[Any]:
        if self.database_url:
            return closing(psycopg.connect(self.database_url, autocommit=True))
        assert self.home is not None
        return closing(sqlite3.connect(self.home / "gateway.db", timeout=60, isolation_level=None))


def program(name: str) -> str:
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return found
    raise BenchError(f"{name} is not installed. On Debian: apt-get install nginx-light wrk")


@contextmanager
def on_core(core: int) -> Iterator[None]:
    """Processes started inside stay on this core, with all their threads and children."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def prepare(stack: ExitStack) -> tuple[Path, int, int]:
    """A folder for the run, the core for the server under test, and the core for the load."""
    if sys.platform != "linux" or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        raise BenchError("It needs Linux and two cores: one for the server, one for the load.")
    program("nginx")
    program("wrk")
    # Not in /tmp, which is often in memory, where an fsync costs nothing.
    build = HERE.resolve().parent / "build"
    build.mkdir(exist_ok=True)
    return Path(stack.enter_context(TemporaryDirectory(prefix="bench-", dir=build))), cores[-1], cores[0]


def run(benchmark: Callable[[ExitStack], None]) -> None:
    # These would point the gateway and its commands at a real database or gateway.
    for name in [name for name in os.environ if name.upper().startswith("AGENT_REACH_")]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ExitStack() as stack:
            benchmark(stack)
    except BenchError as error:
        sys.exit(f"The benchmark stopped. {error}")
    except KeyboardInterrupt:
        sys.exit(130)


class Servers:
    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self._stack = stack
        self._folder = folder

    def upstream(self) -> Server:
        customer = json.dumps({"id": "C-1001", "name": CUSTOMER_NAME, "level": "gold", "city": "Bergen"})
        locations = f"""
            location /customers/ {{ return 200 '{customer}'; }}
            location = /tickets {{ return 201 '{json.dumps({"id": TICKET_ID})}'; }}
            location = /status {{ stub_status; }}"""
        return self._nginx("upstream", locations)

    def proxy(self, upstream: Server) -> Server:
        pool = f"""upstream shop {{
            server {upstream.url.removeprefix("http://")}; keepalive 64; keepalive_requests 100000000; }}"""
        location = f"""location / {{
            proxy_pass http://shop;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header Authorization "Bearer {upstream.token}"; }}"""
        return self._nginx("proxy", location, pool)

    def fastmcp(self, upstream: Server, python: Path) -> Server:
        port, token = _free_port(), secrets.token_hex(16)
        command = [python, HERE / "fastmcp_server.py", str(port), upstream.url, upstream.token, token]
        env = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_HOME": str(self._folder / "fastmcp")}
        return self._start("fastmcp", command, port, token, env)

    def agentdojo(self, python: Path, mark: str) -> Server:
        port = _free_port()
        return self._start(
            "agentdojo", [python, HERE / "agentdojo/upstream.py", str(port), mark], port, "", {}
        )

    def gateway(
        self,
        upstream: Server,
        name: str = "gateway",
        database_url: str | None = None,
        python: str = sys.executable,
    ) -> Server:
        """With default settings, and set up by the commands that an operator would type."""
        home = self._folder / name
        log = self._folder / f"{name}.log"
        env = {"AGENT_REACH_DATABASE_URL": database_url} if database_url else {}

        def spawn(args: list[str], env: dict[str, str], log: IO[bytes]) -> subprocess.Popen[bytes]:
            command = [python, "-m", "agent_reach", *args]
            return subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        try:
            output = self._stack.enter_context(log.open("wb"))
            gateway = self._stack.enter_context(launch(home, env=env, log=output, spawn=spawn))
        except RuntimeError as error:
            raise BenchError(f"{error}\n{log.read_text()[-2000:]}") from None
        server = Server(gateway.url, gateway.process.pid, "", home, database_url, python)
        server.cli("tenant", "create", "bench")
        server.cli(
            "credential", "set", "shop", "--tenant=bench", "--connector=*", "--stdin", stdin=upstream.token
        )
        server.cli("limit", "set", "rate", "--tenant=bench", "--per=app", "--rate=10000000")
        for file in ("shop.yaml", "shop_code.py"):
            server.register(file, (HERE / file).read_text().replace("UPSTREAM_URL", upstream.url))
        app = server.cli("app", "create", "bench", "--tenant=bench", "--scope=customer.*", "--scope=ticket.*")
        return replace(server, token=app["api_key"])

    def gateway_with_user(self, upstream: Server) -> Server:
        server = self.gateway(upstream, "users")
        issuer, key = self.idp_for(server)
        claims = {"iss": issuer, "aud": "agents", "sub": "u-1", "exp": int(time.time()) + 86400}
        claims["scope"] = "agent"
        about = {"email": "u-1@example.com", "email_verified": True, "groups": ["sales", "staff"]}
        token = jwt.encode({"alg": "RS256", "kid": "bench"}, claims | about, key)
        return replace(server, headers=(("X-Reach-User-Token", token),))

    def idp_for(self, server: Server) -> tuple[str, RSAKey]:
        """Its issuer and key. The app then requires a user, so a call that proves none counts as wrong."""
        port, key = _free_port(), RSAKey.generate_key(2048, {"kid": "bench"})
        issuer = f"http://127.0.0.1:{port}"
        endpoints = {
            name: f"{issuer}/{name}" for name in ("authorization_endpoint", "token_endpoint", "jwks_uri")
        }
        published = {"issuer": issuer, **endpoints, "keys": [key.as_dict(private=False)]}
        self._nginx(
            f"idp-{port}", f"location / {{ return 200 '{json.dumps(published)}'; }}", public_port=port
        )
        file = self._folder / "idp.yaml"
        file.write_text(json.dumps({"issuer": issuer, "client_id": "gateway", "audience": "agents"}))
        server.cli("idp", "set", "company", "--tenant=bench", f"--file={file}", "--unchecked")
        server.cli("app", "set", "bench", "--tenant=bench", "--idp=company", "--require-user")
        return issuer, key

    def gateway_with_policy(self, upstream: Server) -> Server:
        set_ten_rules(server := self.gateway(upstream, "policy"))
        return server

    def _nginx(self, name: str, locations: str, pool: str = "", public_port: int = 0) -> Server:
        """On a `public_port`, it asks for no token."""
        port, token = public_port or _free_port(), secrets.token_hex(16)
        guard = "" if public_port else f'if ($http_authorization != "Bearer {token}") {{ return 401; }}'
        folder = self._folder / name
        folder.mkdir()
        # The built-in places for these are writable by root alone.
        temp = " ".join(
            f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; error_log stderr;
            events {{ worker_connections 4096; }}
            http {{
                access_log off; default_type application/json; keepalive_requests 100000000;
                keepalive_timeout 1h; {temp}
                {pool}
                server {{
                    listen 127.0.0.1:{port};
                    {guard}
                    {locations}
                }}
            }}""")
        return self._start(name, [program("nginx"), "-p", folder, "-c", "nginx.conf"], port, token, {})

    def _start(
        self, name: str, command: list[str | Path], port: int, token: str, env: dict[str, str]
    ) -> Server:
        log = self._folder / f"{name}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | env)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        deadline = time.monotonic() + 60
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return Server(f"http://127.0.0.1:{port}", process.pid, token)
            time.sleep(0.05)
        raise BenchError(f"{name} did not start:\n{log.read_text()[-2000:]}")


def set_ten_rules(server: Server) -> None:
    """Each rule is judged for every call, and none matches."""
    assert server.home is not None
    rules = [
        {"name": f"rule-{number}", "actions": ["customer.query"], "when": when, "then": "deny"}
        for number, when in enumerate(_PLAIN_CONDITIONS)
    ]
    (file := server.home.with_name("policy.yaml")).write_text(json.dumps({"rules": rules}))
    server.cli("policy", "set", str(file), "--tenant=bench")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
