"""Asking a system something that is no agent's call: what it offers, or whether it is well."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from agent_reach.connectors.base import CHECK, Failure, Invocation
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.loan import Loan
from agent_reach.credentials.store import CredentialStore
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.models import Manifest
from agent_reach.protocol.garbled import legible_in
from agent_reach.protocol.ids import trace_id_of, traceparent_for
from agent_reach.protocol.requests import Caller, User

T = TypeVar("T")


class SystemCall:
    """Lends credentials as a call would. Pass whatever the system said through `clean`."""

    def __init__(
        self,
        credential_store: CredentialStore,
        tenant: str,
        manifest: Manifest,
        timeout: float,
        user: User | None = None,
        accounts: dict[str, str] | None = None,
    ) -> None:
        """It is made under the `accounts` of `user`, by credential."""
        trace_id, deadline = trace_id_of(None), time.monotonic() + timeout
        self._loan = Loan(credential_store, tenant, manifest, deadline, None, user, accounts)
        self._timeout = timeout
        caller = Caller(tenant, "gateway", "gateway")
        self.invocation = Invocation(
            CHECK, {}, caller, trace_id, traceparent_for(trace_id), None, deadline, self._loan.lend
        )

    def clean(self, value: Any) -> Any:
        return self._loan.cleaner(self.invocation.disguises)(value)

    async def run(self, work: Callable[[Invocation], Awaitable[T]]) -> T | Failure:
        """A failure, and an `InvalidConnector` that it raises, are already clean."""
        try:
            async with asyncio.timeout(self._timeout):
                with self._loan:
                    result = await work(self.invocation)
        except TimeoutError:
            return Failure("not_done", "timeout", f"The system did not answer in {self._timeout:g} s.", True)
        except CredentialError as error:
            return Failure("not_done", "credential_unavailable", str(error), error.transient)
        except InvalidConnector as error:
            raise InvalidConnector(*self.clean(legible_in([*error.problems]))) from None
        if isinstance(result, Failure):
            result.message, result.details = self.clean(legible_in([result.message, result.details]))
            if result.stale_credential:
                self._loan.discard()
        return result
