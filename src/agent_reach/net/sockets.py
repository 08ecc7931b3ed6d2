"""Bare TCP connections, direct or through an HTTP proxy."""

import asyncio
import socket

_MAX_PROXY_HEAD = 16 * 1024


async def connect(address: str, port: int) -> socket.socket:
    made = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        made.setblocking(False)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        await asyncio.get_running_loop().sock_connect(made, (address, port))
    except BaseException:
        made.close()
        raise
    return made


async def tunnel(proxy: socket.socket, target: str) -> socket.socket:
    """Has the proxy join the socket to `target`, a host and port. Raises `OSError`, having closed it."""
    loop, head = asyncio.get_running_loop(), bytearray()
    try:
        await loop.sock_sendall(proxy, f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
        while not head.endswith(b"\r\n\r\n"):
            # A byte at a time, since a mail server's greeting can follow at once.
            if not (byte := await loop.sock_recv(proxy, 1)) or len(head) > _MAX_PROXY_HEAD:
                raise ConnectionError("the proxy gave no answer")
            head += byte
        if not head.partition(b" ")[2].startswith(b"2"):
            raise ConnectionRefusedError("the proxy refused")
    except BaseException:
        proxy.close()
        raise
    return proxy
