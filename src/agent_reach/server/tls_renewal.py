"""Serving renewed TLS files. One process reads them, so all workers serve the same certificate."""

import multiprocessing
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agent_reach.observe.logs import log
from agent_reach.server.tls import MAX_BUNDLE, Certificate, context_for, load_certificate, read_files

INTERVAL = 0.5


class SharedCertificate:
    """In memory that workers share. It has no lock, which a killed worker could keep for ever."""

    def __init__(self, first: Certificate) -> None:
        # A new bundle is written beside the one in use, and then the count says which is which.
        self._bundles: list[Any] = [multiprocessing.RawArray("c", MAX_BUNDLE + 1) for _ in range(2)]
        self._renewals = multiprocessing.RawValue("q", 0)
        self._bundles[0].value = first.bundle

    @property
    def renewals(self) -> int:
        return int(self._renewals.value)

    def bundle(self, renewals: int) -> bytes:
        return bytes(self._bundles[renewals % 2].value)

    def replace(self, certificate: Certificate) -> None:
        self._bundles[(self.renewals + 1) % 2].value = certificate.bundle
        self._renewals.value += 1

    def context(self) -> ssl.SSLContext:
        context = _NewestContext(ssl.PROTOCOL_TLS_SERVER)
        context.follow(self)
        return context


class _NewestContext(ssl.SSLContext):
    """Hands each new connection to the newest certificate's context. Open ones keep their own."""

    def follow(self, shared: SharedCertificate) -> None:
        self._shared, self._renewals = shared, shared.renewals
        self._newest = context_for(shared.bundle(self._renewals))

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        if (renewals := self._shared.renewals) != self._renewals:
            try:
                self._newest, self._renewals = context_for(self._shared.bundle(renewals)), renewals
            except OSError as error:
                log.error("the renewed certificate cannot be loaded, so the old one stays", cause=str(error))
        return self._newest.wrap_bio(*args, **options)


class Renewer:
    """`announce` is given each certificate that comes into use."""

    def __init__(
        self,
        shared: SharedCertificate,
        cert_file: Path,
        key_file: Path | None,
        announce: Callable[[Certificate], None],
    ) -> None:
        self._shared, self._files, self._announce = shared, (cert_file, key_file), announce
        self._seen: object = None
        self._loaded: object = ()
        self._problem = ""

    def look(self) -> None:
        before, self._seen = self._seen, read_files(*self._files)
        # Files that are still changing may be a chain without its last links, which would load.
        if self._seen != before:
            return
        if self._seen != self._loaded:
            try:
                self._renew()
            except Exception as error:  # noqa: BLE001 - or one odd file would end all renewing
                if str(error) != self._problem:
                    log.error("the TLS files cannot be used, so the old certificate stays", cause=str(error))
                self._problem = str(error)
                return
        self._loaded, self._problem = self._seen, ""

    def _renew(self) -> None:
        certificate, shared = load_certificate(*self._files), self._shared
        if certificate and certificate.bundle != shared.bundle(shared.renewals):
            shared.replace(certificate)
            log.info("serving the renewed TLS certificate")
            try:
                self._announce(certificate)
            except OSError as error:
                log.error("commands will not trust the renewed certificate until a restart", cause=str(error))

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(INTERVAL):
                self.look()

        thread = threading.Thread(target=watch, name="tls-renewal", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            # Not for ever: the files may be on a disk that hangs.
            thread.join(1)
