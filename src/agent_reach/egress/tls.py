"""TLS towards a system: its private authority, and the gateway's client certificate."""

import os
import ssl
import tempfile
from functools import lru_cache


class UnusableCertificate(Exception):
    pass


@lru_cache(maxsize=256)
def context_for(ca: str | None, certificate: str | None = None) -> ssl.SSLContext:
    """`certificate` is a chain and its key, in PEM. Cached, since making one takes about 20 ms."""
    context = ssl.create_default_context(cadata=ca)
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
