"""TLS towards a system: its private authority, and the gateway's client certificate."""

import asyncio
import os
import ssl
import tempfile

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


def _context_for(ca: str | None, certificate: str | None, and_machines: bool) -> ssl.SSLContext:
    """`certificate` is a chain and its key, in PEM."""
    context = ssl.create_default_context(cadata=ca)
    if and_machines:
        context.load_default_certs()
    if certificate is not None:
        # OpenSSL reads a key only from a path. This file has no name, so no crash leaves the key on disk.
        with tempfile.TemporaryFile() as file:
            os.pwrite(file.fileno(), certificate.encode(), 0)
            try:
                context.load_cert_chain(f"/dev/fd/{file.fileno()}", password="")
            except ssl.SSLError:
                raise UnusableCertificate(
                    "it must hold a certificate and its unencrypted key, in PEM"
                ) from None
    return context
