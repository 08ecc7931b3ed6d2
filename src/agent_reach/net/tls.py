"""TLS towards a system: its private authority, and the gateway's client certificate."""

import asyncio
import os
import ssl
import tempfile
from pathlib import Path

from cachetools import LRUCache

_ready = LRUCache[tuple[str | None, str | None, bool], ssl.SSLContext](256)


class UnusableCertificate(Exception):
    pass


async def shared_context(
    ca: str | None, certificate: str | None = None, *, and_machines: bool = False
) -> ssl.SSLContext:
    """The same object for the same arguments. Making one takes about 20 ms, so a thread does it.

    `and_machines`: the machine's authorities are trusted beside `ca`.
    """
    key = (ca, certificate, and_machines and ca is not None)
    if key not in _ready:
        _ready.setdefault(key, await asyncio.to_thread(_context_for, *key))
    return _ready[key]


def is_pair(text: str) -> bool:
    """Whether it is a whole chain with its key, in PEM."""
    if "PRIVATE KEY-----" not in text or text.count("-----BEGIN") != text.count("-----END"):
        return False
    try:
        _present(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), text)
    except UnusableCertificate:
        return False
    return True


def _context_for(ca: str | None, certificate: str | None, and_machines: bool) -> ssl.SSLContext:
    """`certificate` is a chain and its key, in PEM."""
    context = ssl.create_default_context(cadata=ca)
    if and_machines:
        context.load_default_certs()
    if certificate is not None:
        _present(context, certificate)
    return context


def _present(context: ssl.SSLContext, certificate: str) -> None:
    # OpenSSL reads a key only from a path. This file has no name, so no crash leaves the key on disk.
    with tempfile.TemporaryFile() as file:
        os.pwrite(file.fileno(), certificate.encode(), 0)
        try:
            context.load_cert_chain(f"/dev/fd/{file.fileno()}", password="")
        except ssl.SSLError:
            raise UnusableCertificate("it must hold a certificate and its unencrypted key, in PEM") from None


class AuthorityFile:
    """Adds what `SSL_CERT_FILE` gains to the contexts in use. OpenSSL cannot take an authority out of one."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._loaded: object = None

    async def refresh(self) -> None:
        """Raises `OSError` while the file cannot be used."""
        # Sessions that are given no context share this one, which aiohttp makes as it is imported.
        from aiohttp.connector import _SSL_CONTEXT_VERIFIED

        ours = [context for (ca, _, and_machines), context in _ready.items() if ca is None or and_machines]
        await asyncio.to_thread(self._load, [_SSL_CONTEXT_VERIFIED, *ours])

    def _load(self, contexts: list[ssl.SSLContext]) -> None:
        file = Path(self._path).stat()
        if (found := (file.st_ino, file.st_ctime_ns, file.st_size)) != self._loaded:
            for context in contexts:
                context.load_verify_locations(self._path)
            self._loaded = found
