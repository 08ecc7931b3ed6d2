"""Calling AWS from the event loop. This needs the `aws` extra, which is imported at the first call."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import aiohttp

from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.net.addresses import OffLimits
from agent_reach.net.bodies import BodyTooLarge, read_body
from agent_reach.net.session import new_session, was_refused
from agent_reach.protocol.garbled import legible

TIMEOUT = 10
_MAX_ANSWER_BYTES = 1024 * 1024
_THROTTLED = ("ThrottlingException", "TooManyRequestsException", "RequestLimitExceeded")

# boto3 blocks. On threads of its own, a silent AWS holds up nothing else.
_threads = ThreadPoolExecutor(32, "aws")
# Its clients may be shared between threads, but the session that makes them may not.
_making = threading.Lock()


@dataclass(frozen=True, slots=True)
class AwsKeys:
    access_key_id: str
    secret_access_key: str = field(repr=False)
    session_token: str | None = field(repr=False)


class AwsClient:
    """Without `keys`, it acts as the gateway's own identity, found as the AWS CLI finds it."""

    def __init__(
        self,
        service: str,
        region: str | None,
        off_limits: OffLimits,
        endpoint: str | None = None,
        keys: AwsKeys | None = None,
    ) -> None:
        self._service, self._region, self._endpoint, self._keys = service, region, endpoint, keys
        self._off_limits = off_limits
        self._client: Any = None

    async def call(self, operation: str, **params: Any) -> dict[str, Any]:
        """One try. Raises `CredentialError`."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(2 * TIMEOUT):
                return await loop.run_in_executor(_threads, self._call, loop, operation, params)
        except (aiohttp.ClientError, TimeoutError, BodyTooLarge) as error:
            if was_refused(error):
                message = "the gateway never calls that address; correct `endpoint_url`"
                raise CredentialError(message) from None
            raise CredentialError(f"AWS did not answer ({type(error).__name__})", transient=True) from None

    def _call(self, loop: asyncio.AbstractEventLoop, operation: str, params: Any) -> dict[str, Any]:
        try:
            from botocore import exceptions, parsers

            with _making:
                self._client = self._client or self._make(loop)
        except ImportError:
            raise CredentialError("AWS needs the `aws` extra: install agent-reach-gateway[aws]") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise CredentialError(f"the AWS settings cannot be used ({error})") from None
        try:
            answer: dict[str, Any] = getattr(self._client, operation)(**params)
        except exceptions.ClientError as error:
            raise self._refused(error.response) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise CredentialError(f"AWS did not answer ({type(error).__name__})", transient=True) from None
        except exceptions.NoCredentialsError:
            self._client = None  # It would never look again.
            raise CredentialError("the gateway has no AWS identity: give it a role or keys") from None
        except exceptions.BotoCoreError as error:
            raise CredentialError(f"the AWS settings cannot be used ({error})") from None
        except (parsers.ResponseParserError, AttributeError, TypeError, ValueError, RuntimeError):
            raise CredentialError("the answer was not one of AWS's; check the endpoint") from None
        return answer

    def _make(self, loop: asyncio.AbstractEventLoop) -> Any:
        from botocore.config import Config

        keys = self._keys
        client = _session().client(
            self._service,
            region_name=self._region,
            endpoint_url=self._endpoint,
            aws_access_key_id=keys and keys.access_key_id,
            aws_secret_access_key=keys and keys.secret_access_key,
            aws_session_token=keys and keys.session_token,
            config=Config(connect_timeout=TIMEOUT, read_timeout=TIMEOUT, retries={"total_max_attempts": 1}),
        )
        if self._endpoint:
            # A tenant may have chosen it, so it gets the gateway's address rules and bounds.
            client.meta.events.register("before-send", partial(_send_on, loop, self._off_limits))
        return client

    def _refused(self, response: Any) -> CredentialError:
        status, error = response["ResponseMetadata"]["HTTPStatusCode"], response.get("Error", {})
        # A complaint about a signature quotes the request, with its session token.
        token = self._keys and self._keys.session_token
        said = legible(str(error.get("Message") or "").partition("\n")[0])
        cause = Scrubber([token] if token else []).clean(f"{error.get('Code')}: {said}")[:300]
        transient = status >= 500 or status == 429 or error.get("Code") in _THROTTLED
        return CredentialError(f"AWS answered {status} ({cause.rstrip('.: ')})", transient=transient)


def region_of(name: str) -> str | None:
    """If it is an ARN."""
    parts = name.split(":")
    return parts[3] if parts[0] == "arn" and len(parts) > 5 else None


@cache
def _session() -> Any:
    import boto3

    return boto3.Session()


def _send_on(loop: asyncio.AbstractEventLoop, off_limits: OffLimits, request: Any, **_: Any) -> Any:
    from botocore.awsrequest import AWSResponse

    sending = asyncio.run_coroutine_threadsafe(_send(request, off_limits), loop)
    status, headers, body = sending.result(TIMEOUT + 1)
    return AWSResponse(request.url, status, headers, SimpleNamespace(stream=lambda: [body]))


async def _send(request: Any, off_limits: OffLimits) -> tuple[int, Any, bytes]:
    headers = {
        name: value.decode() if isinstance(value, bytes) else value for name, value in request.headers.items()
    }
    async with (
        asyncio.timeout(TIMEOUT),
        new_session(off_limits) as session,
        session.request(request.method, request.url, data=request.body, headers=headers) as response,
    ):
        return response.status, dict(response.headers), await read_body(response, _MAX_ANSWER_BYTES)
