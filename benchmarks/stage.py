"""What a scene of `benchmarks.isolation` works with: a gateway, and a quiet tenant whose reads are timed."""

import http.client
import json
import multiprocessing
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import httpx
import psutil

from agent_reach.server.launch import Launched
from benchmarks.servers import CUSTOMER_NAME, HERE, BenchError, Server

# Seconds of the gateway's CPU, and MB.
MAX_HOLD_UP, MAX_MEMORY = 0.25, 700
SMALL_READ = json.dumps({"action": "customer.query", "params": {"customer_id": "C-1001"}})
_READ_PAUSE, _MEMORY_PAUSE = 0.005, 0.02

Play = TypeVar("Play", bound=Callable[["Stage"], str])
# A function may start the servers that they name.
Settings = dict[str, str] | Callable[[ExitStack], dict[str, str]]


@dataclass(frozen=True)
class Scene:
    play: Callable[["Stage"], str]
    env: Settings


SCENES: dict[str, Scene] = {}


def scene(name: str, env: Settings | None = None) -> Callable[[Play], Play]:
    """Lists a function that sets up, acts inside `stage.watched()`, and says in a few words what came of it.

    It gets a gateway of its own, with the settings in `env`.
    """

    def listed(play: Play) -> Play:
        SCENES[name] = Scene(play, env or {})
        return play

    return listed


def require(condition: object, otherwise: object) -> None:
    """A scene whose calls did not end as it meant them to has measured something else."""
    if not condition:
        raise BenchError(str(otherwise)[:1000])


def cpu_time(pid: int) -> float:
    """Of all its threads, to the nanosecond. This is the clock that Linux's `clock_getcpuclockid` gives."""
    return time.clock_gettime(~pid << 3 | 2)


def small_read(connection: http.client.HTTPConnection, key: str) -> None:
    connection.request("POST", "/v1/invoke", SMALL_READ.encode(), {"Authorization": f"Bearer {key}"})
    reply = connection.getresponse().read().decode()
    require(CUSTOMER_NAME in reply, f"The quiet tenant's call failed: {reply}")


@dataclass
class Stage:
    gateway: Launched
    folder: Path
    # Closed when the scene ends.
    stack: ExitStack
    # Answers the actions of shop.yaml.
    shop: Server
    # The quiet tenant's API key.
    quiet: str = ""
    # The worst of all that was watched.
    hold_up: float = 0.0
    memory: float = 0.0
    reads: int = 0
    # The scene's own bounds that were not kept.
    missed: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._http = self.stack.enter_context(httpx.Client(timeout=300, trust_env=False))
        self.quiet = self.shop_tenant("quiet", self.shop.url, self.shop.token)
        with closing(self.connect()) as connection:
            for _ in range(20):
                small_read(connection, self.quiet)

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.gateway.url.removeprefix("http://"), timeout=300)

    def ask_admin(self, method: str, path: str, /, **body: Any) -> httpx.Response:
        headers = {"Authorization": f"Bearer {self.gateway.admin_token}"}
        url = f"{self.gateway.admin_url}/admin/v1/{path}"
        return self._http.request(method, url, json=body, headers=headers)

    def admin(self, method: str, path: str, /, **body: Any) -> Any:
        answer = self.ask_admin(method, path, **body)
        require(not answer.is_error, f"{method} {path} failed: {answer.text}")
        return answer.json() if answer.content else None

    def tenant(self, name: str, manifest: str | None = None, filename: str = "connector.yaml") -> str:
        """Gives the API key of an app that may call everything."""
        self.admin("POST", "tenants", name=name)
        if manifest:
            self.admin("POST", "connectors", tenant=name, filename=filename, text=manifest)
        return str(self.admin("POST", "apps", tenant=name, name="agent", scopes=["*"])["api_key"])

    def shop_tenant(self, name: str, url: str, token: str) -> str:
        key, provider = self.tenant(name), {"type": "static", "value": token}
        manifest = (HERE / "shop.yaml").read_text().replace("UPSTREAM_URL", url)
        self.admin("POST", "credentials", tenant=name, name="shop", connectors=["*"], provider=provider)
        self.admin("POST", "connectors", tenant=name, filename="shop.yaml", text=manifest)
        return key

    def ask(self, key: str, method: str, path: str, body: Any = None) -> httpx.Response:
        headers = {"Authorization": f"Bearer {key}"}
        return self._http.request(method, self.gateway.url + path, json=body, headers=headers)

    def invoke(self, key: str, action: str, params: Any = None, **rest: Any) -> Any:
        return self.ask(key, "POST", "/v1/invoke", {"action": action, "params": params or {}, **rest}).json()

    def serve(self, answer: Callable[[BaseHTTPRequestHandler], object]) -> str:
        """The URL of a system on loopback. `answer` reads and writes for each request, on a thread."""

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                with suppress(ConnectionError):
                    answer(self)

            def do_POST(self) -> None:
                self.do_GET()

            def log_message(self, format: str, *args: Any) -> None:
                pass

        class System(ThreadingHTTPServer):
            request_queue_size = 1024

        server = self.stack.enter_context(System(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def serve_body(self, body: bytes, content_type: str = "application/json", **headers: str) -> str:
        """A system that gives every request this answer. `content_encoding` stands for Content-Encoding."""

        def answer(request: BaseHTTPRequestHandler) -> None:
            request.rfile.read(int(request.headers.get("Content-Length", 0)))
            request.send_response(200)
            for name, text in {"content_type": content_type, "content_length": len(body), **headers}.items():
                request.send_header(name.replace("_", "-"), str(text))
            request.end_headers()
            request.wfile.write(body)

        return self.serve(answer)

    def cpu_time(self) -> float:
        return cpu_time(self.gateway.process.pid)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Meanwhile the quiet tenant reads, from a process that the scene's own work cannot hold up."""
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        about = (theirs, self.gateway.url, self.quiet, self.gateway.process.pid)
        watcher = context.Process(target=_watch, args=about, daemon=True)
        watcher.start()
        theirs.close()
        try:
            ours.recv()
            yield
            ours.send("stop")
            found = ours.recv()
        finally:
            watcher.kill()
            watcher.join()
            ours.close()
        require(not isinstance(found, str), found)
        self.hold_up, self.memory = max(self.hold_up, found[0]), max(self.memory, found[1])
        self.reads += found[2]


def _watch(scene: Connection, url: str, key: str, pid: int) -> None:
    gateway, peak, hold_up, reads = psutil.Process(pid), 0, 0.0, 0

    def weigh() -> None:
        nonlocal peak
        own = gateway.cmdline()
        while True:
            total = 0
            with suppress(psutil.Error):
                for process in (gateway, *gateway.children(recursive=True)):
                    with suppress(psutil.Error):
                        # Until it runs its own program, a child shows its parent's memory.
                        if process is gateway or process.cmdline() != own:
                            total += process.memory_info().rss
            peak = max(peak, total)
            time.sleep(_MEMORY_PAUSE)

    threading.Thread(target=weigh, daemon=True).start()
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=300)
    scene.send("ready")
    try:
        while True:
            last = scene.poll(_READ_PAUSE)
            before = cpu_time(pid)
            small_read(connection, key)
            hold_up, reads = max(hold_up, cpu_time(pid) - before), reads + 1
            if last:
                break
    except (BenchError, OSError, http.client.HTTPException) as error:
        scene.recv()
        scene.send(f"{type(error).__name__}: {error}")
    else:
        scene.send((hold_up, peak / 1e6, reads))
