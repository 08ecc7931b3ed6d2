"""Bare TCP connections, direct or through an HTTP proxy."""

import asyncio
import base64
import socket
import struct
from collections.abc import Callable

_MAX_PROXY_HEAD = 16 * 1024


class ProxyLoginRefused(OSError):
    """The proxy wants a login, or another one."""


def proxy_authorization(login: str) -> str:
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def discard_on_close(made: socket.socket) -> None:
    """Or the kernel goes on delivering a request that was given up, even after the process has died."""
    made.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


async def drained(transport: asyncio.WriteTransport) -> None:
    """Waits until all that was written has left the transport."""
    pause = 0.0
    while not transport.is_closing() and transport.get_write_buffer_size():
        await asyncio.sleep(pause)
        pause = min(pause + 0.001, 0.005)
    if transport.is_closing():
        raise ConnectionResetError


async def send_last(transport: asyncio.WriteTransport, ending: bytes, leaving: Callable[[], None]) -> None:
    """Writes the bytes that make a request take effect, once all before them have left the transport."""
    await drained(transport)
    leaving()
    transport.write(ending)


async def connect(address: str, port: int) -> socket.socket:
    made = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        made.setblocking(False)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        discard_on_close(made)
        await asyncio.get_running_loop().sock_connect(made, (address, port))
    except BaseException:
        made.close()
        raise
    return made


async def tunnel(proxy: socket.socket, target: str, login: str | None = None) -> socket.socket:
    """Has the proxy join the socket to `target`, a host and port. Raises `OSError`, having closed it."""
    loop, head = asyncio.get_running_loop(), bytearray()
    proof = f"Proxy-Authorization: {proxy_authorization(login)}\r\n" if login else ""
    try:
        await loop.sock_sendall(proxy, f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{proof}\r\n".encode())
        while not head.endswith(b"\r\n\r\n"):
            # A byte at a time, since a mail server's greeting can follow at once.
            if not (byte := await loop.sock_recv(proxy, 1)) or len(head) > _MAX_PROXY_HEAD:
                raise ConnectionError("the proxy gave no answer")
            head += byte
        status = bytes(head.partition(b" ")[2][:3])
        # Some proxies answer a wrong password with 401.
        if status in (b"407", b"401"):
            raise ProxyLoginRefused
        if not status.startswith(b"2"):
            raise ConnectionRefusedError("the proxy refused")
    except BaseException:
        proxy.close()
        raise
    return proxy
