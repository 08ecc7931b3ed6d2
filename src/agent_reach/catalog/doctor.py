"""Walking the way to a connector's system step by step, to say which step fails and what to try."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from socket import socket
from typing import Any, Literal

from agent_reach.catalog.health import Health
from agent_reach.catalog.versions import Version
from agent_reach.connectors.base import Failure, Invocation
from agent_reach.connectors.network import NetworkManifest, proxy_login, tls_context
from agent_reach.connectors.system_call import SystemCall
from agent_reach.credentials.store import CredentialStore
from agent_reach.net.addresses import OffLimits
from agent_reach.net.policy import Egress, Endpoint, authority, hop_of
from agent_reach.net.route import Route, Unreachable

_TIME_LIMIT = 15.0
_CONNECT_ADVICE = {
    "ConnectionRefusedError": "Nothing listens there. Check the port, and that the system is running.",
    "ProxyLoginRefused": "The proxy wants a login. Name one that it accepts with egress.proxy_credential.",
    "TimeoutError": "Nothing answered. Check the firewall, or set egress.proxy if the network needs one.",
}
_HEALTH_ADVICE = {
    "upstream_auth": "The system refused the credential. Set a valid one with `credential set`.",
    "upstream_rejected": "The system refused the check. Correct the manifest's health_check.",
    "timeout": "The system is slow or stuck. Look at its load, or raise health_check.timeout.",
}
# OpenSSL's reasons for refusing a certificate.
_CERTIFICATE_ADVICE = {
    10: "Its certificate has expired. Have it renewed.",
    62: "Its certificate is for another name. Use that name, with egress.addresses if DNS lacks it.",
    64: "Its certificate is not for this address. Use its name, with egress.addresses if DNS lacks it.",
}


@dataclass(frozen=True, slots=True)
class DoctorStep:
    step: Literal["dns", "connect", "tls", "credential", "health"]
    status: Literal["ok", "failed", "skipped"]
    detail: str
    advice: str | None = None


class Doctor:
    def __init__(self, credential_store: CredentialStore, health: Health, off_limits: OffLimits) -> None:
        self._off_limits = off_limits
        self._credential_store = credential_store
        self._health = health

    async def examine(self, tenant: str, version: Version) -> list[DoctorStep]:
        manifest, steps = version.manifest, []
        system_call = partial(SystemCall, self._credential_store, tenant, manifest, _TIME_LIMIT)
        for endpoint in manifest.endpoints():
            policy = manifest.egress_to(endpoint) if isinstance(manifest, NetworkManifest) else Egress()
            for route in _ways(endpoint, policy, self._off_limits):
                steps += [step async for step in _walk(route, endpoint.host, system_call())]
        for name in manifest.credential_names():
            if (tenant, name) in self._credential_store.personal:
                steps.append(DoctorStep("credential", "skipped", f"Each user has their own {name}."))
            else:
                steps.append(await _credential(name, system_call()))
        return [*steps, await self._check(tenant, version, steps)]

    async def _check(self, tenant: str, version: Version, before: list[DoctorStep]) -> DoctorStep:
        if self._health.needs_user(tenant, version):
            return DoctorStep("health", "skipped", "It needs a user's own account, and a check has none.")
        if failure := await self._health.ask(tenant, version):
            earlier = (
                "Mend the step that failed above." if any(s.status == "failed" for s in before) else None
            )
            advice = earlier or _HEALTH_ADVICE.get(failure.code, "Look at the system's own log.")
            return DoctorStep("health", "failed", failure.message, advice)
        if version.manifest.health_check is None:
            return DoctorStep("health", "skipped", "It has no health check.", "Add `health_check` to it.")
        return DoctorStep("health", "ok", "The health check passed.")


def _ways(endpoint: Endpoint, policy: Egress, off_limits: OffLimits) -> list[Route]:
    """Each alone, so that a working backup cannot hide a broken first way, nor the other way round."""
    routes = [Route(endpoint, policy.model_copy(update={"backups": []}), off_limits)]
    for text in policy.backups:
        hop = hop_of(text)
        alone = policy.model_copy(
            update={"backups": [], "addresses": [], "proxy": text if hop.is_proxy else None}
        )
        there = endpoint if hop.is_proxy else endpoint._replace(host=hop.host, port=hop.port or endpoint.port)
        routes.append(Route(there, alone, off_limits))
    return routes


async def _walk(route: Route, tls_name: str, system_call: SystemCall) -> AsyncIterator[DoctorStep]:
    endpoint, policy = route.endpoint, route.policy
    host = hop_of(policy.proxy).host if policy.proxy else endpoint.host
    target = authority(endpoint.host, endpoint.port) + (f" through {policy.proxy}" if policy.proxy else "")
    facts: dict[str, Any] = {}
    made = None
    # One that cannot be had is reported with the other credentials.
    login = await system_call.run(partial(proxy_login, policy)) if policy.proxy_credential else None
    try:
        made, _ = await route.connect(facts, login=None if isinstance(login, Failure) else login)
    except Unreachable as error:
        if error.step == "dns":
            advice = "Check its spelling and this machine's resolver, or pin it with egress.addresses."
            yield DoctorStep("dns", "failed", f"{host} could not be resolved.", advice)
            return
    finally:
        await route.close()
    yield DoctorStep("dns", "ok", f"{host} is at {facts['address']} ({facts['dns_ms']:.0f} ms).")
    if made is None:
        advice = _CONNECT_ADVICE.get(facts["error"], "Check the address, and this machine's way to it.")
        yield DoctorStep("connect", "failed", f"No connection to {target}: {facts['error']}.", advice)
        return
    with made:
        yield DoctorStep("connect", "ok", f"Connected to {target} ({facts['connect_ms']:.0f} ms).")
        if not endpoint.tls:
            yield DoctorStep("tls", "skipped", "The connection does not begin with TLS.")
            return
        step = await system_call.run(partial(_handshake, made, tls_name, policy))
    if isinstance(step, Failure):
        step = DoctorStep(
            "tls", "failed", step.message, "Check that the port speaks TLS, and the client certificate."
        )
    yield step


async def _handshake(made: socket, name: str, policy: Egress, invocation: Invocation) -> DoctorStep:
    context = await tls_context(policy, invocation)
    try:
        transport, _ = await asyncio.get_running_loop().create_connection(
            asyncio.Protocol, sock=made.dup(), ssl=context, server_hostname=name
        )
    except ssl.SSLCertVerificationError as error:
        private = "If a private authority signed it, name that with egress.ca."
        advice = _CERTIFICATE_ADVICE.get(error.verify_code, private)
        return DoctorStep("tls", "failed", f"The certificate is not trusted: {error.verify_message}.", advice)
    except OSError as error:
        advice = "Check that the port speaks TLS, and whether it wants an egress.client_certificate."
        return DoctorStep("tls", "failed", f"The handshake failed: {error!r}.", advice)
    session = transport.get_extra_info("ssl_object")
    detail = f"{session.version()}. The certificate is valid until {session.getpeercert()['notAfter']}."
    transport.abort()
    return DoctorStep("tls", "ok", detail)


async def _credential(name: str, system_call: SystemCall) -> DoctorStep:
    value = await system_call.run(lambda invocation: invocation.get_credential(name, None))
    if isinstance(value, Failure):
        advice = "Check its provider, or set it again with `credential set`."
        return DoctorStep("credential", "failed", value.message, advice)
    return DoctorStep("credential", "ok", f"Credential {name} has a value.")
