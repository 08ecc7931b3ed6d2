"""Completes a manifest: its descriptors from server reflection, and its schemas from the descriptors."""

import asyncio
import base64
import ssl
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError
from grpc import StatusCode
from grpc.aio import AioRpcError, Channel
from grpc_reflection.v1alpha.reflection_pb2 import (  # type: ignore[import-untyped,unused-ignore]
    ServerReflectionRequest,
    ServerReflectionResponse,
)

from agent_reach.connectors.base import Discovered, Failure, Host, Invocation
from agent_reach.connectors.grpc.channels import Channels, Metadata, calling
from agent_reach.connectors.grpc.descriptors import MAX_FILE_BYTES, MAX_SET_BYTES, TOO_LARGE, Descriptors
from agent_reach.connectors.grpc.manifest import GrpcManifest
from agent_reach.connectors.grpc.schemas import input_schema, output_schema
from agent_reach.connectors.grpc.statuses import failure_for
from agent_reach.connectors.network import unreachable
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.net.route import Unreachable

_INSTEAD = "give a descriptor set, as `descriptors: ${base64:api.pb}`"


async def discover(manifest: GrpcManifest, host: Host, invocation: Invocation) -> Discovered | Failure:
    descriptors = manifest.descriptors
    if descriptors is None:
        services = sorted({action.method.partition("/")[0] for action in manifest.actions})
        channels = Channels(manifest, host.off_limits)
        try:
            metadata = await channels.metadata(invocation)
            async with await channels.lender(invocation) as channel:
                descriptors = await _Reflection(channel, metadata, invocation.deadline).describe(services)
        except (Unreachable, ssl.SSLError) as error:
            return unreachable(error)
        except AioRpcError as error:
            return failure_for(error)
        except DecodeError:
            raise InvalidConnector(f"the server's reflection is unreadable; {_INSTEAD}") from None
        finally:
            await channels.close()
    try:
        return Discovered(await asyncio.to_thread(_completed, manifest, descriptors))
    except ValueError as error:
        raise InvalidConnector(str(error)) from None


def discover_offline(manifest: GrpcManifest, action: str) -> Discovered:
    if manifest.descriptors is None:
        raise InvalidConnector(f"only the server's reflection knows the messages; {_INSTEAD}")
    return Discovered(_completed(manifest, manifest.descriptors))


def _completed(manifest: GrpcManifest, descriptors: str) -> dict[str, Any]:
    document = manifest.document()
    described = Descriptors(descriptors)
    for action, written in zip(manifest.actions, document["actions"], strict=True):
        method = described.method(action.method)
        if "input_schema" not in written:
            schema = written["input_schema"] = input_schema(method.input)
            for name in action.bind if "properties" in schema else ():
                if schema["properties"].pop(name, None) is None:
                    raise ValueError(f"{action.name} binds {name}, which {method.input.full_name} lacks")
                if name in schema.get("required", ()):
                    schema["required"].remove(name)
        if not (action.response and action.response.select):
            written.setdefault("output_schema", output_schema(method.output, method.streams))
        if method.effect and action.effect is None:
            written["effect"] = method.effect
    return document | {"descriptors": descriptors}


class _Reflection:
    def __init__(self, channel: Channel, metadata: Metadata, deadline: float) -> None:
        self._channel, self._metadata, self._deadline = channel, metadata, deadline
        # The two versions differ only in name.
        self._versions = ["v1", "v1alpha"]
        self._files: dict[str, FileDescriptorProto] = {}
        self._size = 0

    async def describe(self, services: list[str]) -> str:
        """The files of these services and all that they import, as a descriptor set in base64."""
        for service in services:
            if not await self._fetch(file_containing_symbol=service):
                listed = (await self._ask(list_services="*")).list_services_response.service
                known = ", ".join(each.name for each in listed[:50])
                raise InvalidConnector(f"the server has no service {service}; it has: {known}")
        while missing := {name for file in self._files.values() for name in file.dependency} - {*self._files}:
            await self._fetch(file_by_filename=min(missing))
            if min(missing) not in self._files:
                raise InvalidConnector(f"the server's reflection lacks {min(missing)}; {_INSTEAD}")
        # Sorted, so that registering again pins the same bytes.
        whole = FileDescriptorSet(file=[self._files[name] for name in sorted(self._files)])
        return base64.b64encode(whole.SerializeToString(deterministic=True)).decode()

    async def _fetch(self, **question: str) -> bool:
        found = (await self._ask(**question)).file_descriptor_response.file_descriptor_proto
        for raw in found:
            if len(raw) > MAX_FILE_BYTES:
                raise InvalidConnector(TOO_LARGE)
            file = FileDescriptorProto.FromString(raw)
            self._size += 0 if file.name in self._files else len(raw)
            self._files[file.name] = file
            if self._size > MAX_SET_BYTES:
                raise InvalidConnector(TOO_LARGE)
        return bool(found)

    async def _ask(self, **question: Any) -> Any:
        request = ServerReflectionRequest(**question).SerializeToString()
        while self._versions:
            path = f"/grpc.reflection.{self._versions[0]}.ServerReflection/ServerReflectionInfo"
            try:
                async with calling(self._channel, path, request, self._metadata, self._deadline) as answers:
                    async for raw in answers:
                        return ServerReflectionResponse.FromString(raw)
            except AioRpcError as error:
                if error.code() is not StatusCode.UNIMPLEMENTED:
                    raise
            del self._versions[0]
        raise InvalidConnector(f"the server has no reflection; turn it on, or {_INSTEAD}")
