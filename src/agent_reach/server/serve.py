"""`agent-reach serve`: the two ports, and a process's life from start to drained."""

import asyncio
import errno
import gc
import math
import multiprocessing
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import uvicorn
import uvloop
from starlette.types import ASGIApp

from agent_reach.console.sessions import ConsoleSessions, SignInLink
from agent_reach.net import folders, walls
from agent_reach.net.private_files import SCRATCH
from agent_reach.observe import logs
from agent_reach.server.first_start import create_database
from agent_reach.server.heap import give_large_blocks_back, use_huge_pages_once_busy
from agent_reach.server.home import Home, HomeUnusable
from agent_reach.server.http import Protocol
from agent_reach.server.settings import CannotStart, Settings, load_settings
from agent_reach.server.sites import admin_site, agents_site
from agent_reach.server.slow_clients import SlicedBodies, bound_in_kernel
from agent_reach.server.tls import Certificate, load_certificate
from agent_reach.server.tls_renewal import Renewer, SharedCertificate
from agent_reach.server.wiring import running
from agent_reach.server.workers import STOP_SIGNALS, Slot, supervise
from agent_reach.store.database import StoreUnavailable
from agent_reach.store.dialects import StoreMisconfigured

# Longer than the idle time of the usual clients and proxies, so that it is they who close a connection.
KEEP_ALIVE = 75
# What a drained worker may take to store its traces and close its connectors, before it is killed.
_CLOSING_TIME = 10


@dataclass(frozen=True, slots=True)
class _Ports:
    gateway: socket.socket
    admin: socket.socket
    certificate: SharedCertificate | None
    sign_in: SignInLink

    def url_of(self, listener: socket.socket) -> str:
        host, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        scheme = "https" if self.certificate else "http"
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def serve(
    host: str,
    port: int,
    admin_host: str,
    admin_port: int,
    workers: int,
    on_ready: Callable[[dict[str, str]], None],
) -> None:
    """Returns after a signal, once drained. Raises `CannotStart`."""
    settings, home = load_settings(), Home()
    if settings.database_url is None:
        _require_unmoved(home)
    logs.configure(settings.log_level)
    certificate = load_certificate(settings.tls_cert, settings.tls_key)
    os.umask(0o077)
    try:
        home.create()
    except HomeUnusable as error:
        raise CannotStart(str(error)) from None
    if settings.database_url is None and not home.database.exists():
        create_database(home)
    with suppress(ValueError, OSError):
        # Each call under way holds two sockets, and the usual soft limit is 1,024.
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

    with _listen(host, port, "--") as gateway, _listen(admin_host, admin_port, "--admin-") as admin:
        ports = _Ports(gateway, admin, SharedCertificate(certificate) if certificate else None, SignInLink())
        addresses = {"url": ports.url_of(gateway), "admin_url": ports.url_of(admin)}
        addresses["sign_in_url"] = ports.sign_in.url(addresses["admin_url"])

        renewing = ExitStack()

        def publish(served: Certificate | None) -> None:
            home.publish(**addresses, pid=os.getpid(), certificate=served and served.own)

        def ready() -> None:
            publish(certificate)
            if ports.certificate and settings.tls_cert:
                renewer = Renewer(ports.certificate, settings.tls_cert, settings.tls_key, publish)
                renewing.enter_context(renewer.running())
            on_ready(addresses | {"home": str(home.path), "sandbox": walls.level()})

        def stop_listening() -> None:
            gateway.close()
            admin.close()

        try:
            if workers == 1:
                _work(settings, home, ports, Slot([0], 0), ready)
            else:
                gc.enable()
                work = partial(_worker, settings, home, ports)
                supervise(workers, work, ready, stop_listening, settings.drain_timeout + _CLOSING_TIME)
        finally:
            renewing.close()
            home.withdraw(os.getpid())


def _listen(host: str, port: int, flag_prefix: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        flag = flag_prefix + ("port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "host")
        raise CannotStart(f"cannot listen on {host}:{port} ({cause}): choose another with {flag}") from None


def _worker(settings: Settings, home: Home, ports: _Ports, slot: Slot) -> None:
    logs.configure(settings.log_level)
    try:
        _work(settings, home, ports, slot, lambda: None)
    except CannotStart as error:
        sys.exit(f"Error: {error}")


def _work(settings: Settings, home: Home, ports: _Ports, slot: Slot, ready: Callable[[], None]) -> None:
    # So far there are only modules, and to search them for garbage would be a tenth of the start.
    gc.freeze()
    give_large_blocks_back()
    folders.remove_abandoned(home.path / SCRATCH)
    try:
        uvloop.run(_serve(settings, home, ports, slot, ready))
    except (HomeUnusable, StoreMisconfigured) as error:
        raise CannotStart(str(error)) from None
    except StoreUnavailable as error:
        where = "AGENT_REACH_DATABASE_URL" if settings.database_url else home.database
        raise CannotStart(f"the database cannot be opened ({error}): check {where}") from None


async def _serve(
    settings: Settings, home: Home, ports: _Ports, slot: Slot, ready: Callable[[], None]
) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for stop_signal in STOP_SIGNALS:
        loop.add_signal_handler(stop_signal, stop.set)
    if supervisor := multiprocessing.parent_process():
        # A worker must not outlive a supervisor that was killed.
        loop.add_reader(supervisor.sentinel, os.kill, os.getpid(), signal.SIGKILL)

    admin_port = ports.admin.getsockname()[1]
    async with running(settings, home, slot, ports.url_of(ports.gateway), admin_port, stop) as services:
        await ConsoleSessions(services.database).offer(ports.sign_in)
        servers = [
            _Server(agents_site(services), ports.gateway, ports.certificate, settings),
            _Server(admin_site(services), ports.admin, ports.certificate, settings),
        ]
        services.pipeline.runner.requests = servers[0].server_state.tasks
        # What exists now lives for ever, so the collector need not look at it again and again.
        gc.collect()
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        gc.enable()
        slot.serving(True)
        await services.revision.refresh()
        async with asyncio.TaskGroup() as group:
            for server in servers:
                group.create_task(server.run_until(stop))
            group.create_task(use_huge_pages_once_busy(stop))
            ready()
            await stop.wait()
            slot.serving(False)
            logs.log.info("stopping once the calls under way have ended")


class _Server(uvicorn.Server):
    """uvicorn without its signal handling, since two of them share the process."""

    def __init__(
        self, app: ASGIApp, listener: socket.socket, certificate: SharedCertificate | None, settings: Settings
    ) -> None:
        config = uvicorn.Config(
            SlicedBodies(app),
            interface="asgi3",
            http=Protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            ssl_context_factory=(lambda *_: certificate.context()) if certificate else None,
            # Left to itself, uvicorn believes the headers of loopback, and of FORWARDED_ALLOW_IPS.
            proxy_headers=bool(settings.trusted_proxies),
            forwarded_allow_ips=list(settings.trusted_proxies),
            server_header=False,
            backlog=4096,
            timeout_keep_alive=KEEP_ALIVE,
            # The calls are given up first, so that their callers are still answered.
            timeout_graceful_shutdown=math.ceil(settings.drain_timeout) + 2,
        )
        super().__init__(config)
        bound_in_kernel(listener)
        self._listener = listener

    def capture_signals(self) -> Any:
        return nullcontext()

    async def run_until(self, stop: asyncio.Event) -> None:
        serving = asyncio.ensure_future(self.serve([self._listener.dup()]))
        await stop.wait()
        self._listener.close()
        self.should_exit = True
        await serving


def _require_unmoved(home: Home) -> None:
    if os.path.lexists(home.moved) and not home.database.exists():
        raise CannotStart(
            "this home's database has moved to PostgreSQL: set AGENT_REACH_DATABASE_URL, "
            f"or take {home.moved} out of the home folder to start with an empty one"
        )
    if home.moving.exists():
        raise CannotStart(
            "a move to PostgreSQL was cut off, and may have succeeded: set AGENT_REACH_DATABASE_URL and run "
            "`agent-reach move` again. If that finds the target not empty, it holds all, so serve from it"
        )
