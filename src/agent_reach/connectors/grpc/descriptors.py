"""A descriptor set, and the methods in it. Each connector has its own types, so versions never clash."""

import base64
from graphlib import CycleError, TopologicalSorter
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet, MethodOptions
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from agent_reach.connectors.grpc.numbers import may_be_rounded, refuse_rounded
from agent_reach.connectors.grpc.schemas import is_object
from agent_reach.protocol import jsonio

_MAKE = "make it with `protoc --include_imports --descriptor_set_out=api.pb`, and write ${base64:api.pb}"
# Protobuf holds the GIL while it parses a set, and while it builds each file.
MAX_SET_BYTES, MAX_FILE_BYTES = 2 * 1024 * 1024, 1024 * 1024
TOO_LARGE = (
    "a descriptor set may have 2 MiB, and each of its files 1 MiB; "
    "make one of only the services that are called, and without source info"
)
_EFFECTS = {MethodOptions.NO_SIDE_EFFECTS: "read", MethodOptions.IDEMPOTENT: "idempotent"}


def is_oversized(encoded: str) -> bool:
    try:
        raw = base64.b64decode(encoded)
        return len(raw) > MAX_SET_BYTES or any(
            file.ByteSize() > MAX_FILE_BYTES for file in FileDescriptorSet.FromString(raw).file
        )
    except (ValueError, DecodeError):
        return False


class Method:
    """Translates between JSON and one method's messages."""

    def __init__(self, descriptor: MethodDescriptor, pool: DescriptorPool) -> None:
        self.path = f"/{descriptor.containing_service.full_name}/{descriptor.name}"
        self.input, self.output = descriptor.input_type, descriptor.output_type
        self.streams: bool = descriptor.server_streaming
        self.effect = _EFFECTS.get(descriptor.GetOptions().idempotency_level)
        self._pool = pool

    def encode(self, params: dict[str, Any]) -> bytes:
        """Raises `ValueError`."""
        message: Any = GetMessageClass(self.input)()
        value: Any = params if is_object(self.input) else params.get("value")
        try:
            if long := may_be_rounded(value):
                refuse_rounded(value)
            json_format.ParseDict(value, message, descriptor_pool=self._pool)
            if long:
                refuse_rounded(value, self._as_json(message))
        except (json_format.Error, AttributeError, TypeError, OverflowError) as error:
            raise ValueError(" ".join(str(error).split())[:500]) from None
        if not message.IsInitialized():
            raise ValueError(f"{', '.join(message.FindInitializationErrors())} is required")
        return bytes(message.SerializeToString())

    def encode_answer(self, value: Any) -> bytes:
        """As a server would. Raises `ValueError`."""
        message: Any = GetMessageClass(self.output)()
        try:
            json_format.ParseDict(value, message, descriptor_pool=self._pool)
        except (json_format.Error, AttributeError, TypeError, OverflowError) as error:
            raise ValueError(" ".join(str(error).split())[:500]) from None
        return bytes(message.SerializePartialToString())

    def decode(self, raw: bytes) -> Any:
        """Raises `ValueError`."""
        try:
            data = self._as_json(GetMessageClass(self.output).FromString(raw))
        except (DecodeError, json_format.Error, TypeError):
            raise ValueError(f"it is not a {self.output.full_name} as registered") from None
        # Wrapped as deep as a stream's result wraps it.
        jsonio.check_depth([[data]])
        return data

    def _as_json(self, message: Any) -> Any:
        return json_format.MessageToDict(
            message,
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
            descriptor_pool=self._pool,
        )


class Descriptors:
    """Raises `ValueError`, with a message for the manifest's author."""

    def __init__(self, encoded: str) -> None:
        try:
            files = {file.name: file for file in FileDescriptorSet.FromString(base64.b64decode(encoded)).file}
        except (ValueError, DecodeError):
            files = {}
        if not files:
            raise ValueError(f"not a descriptor set; {_MAKE}")
        imports = {name: file.dependency for name, file in files.items()}
        if missing := set().union(*imports.values()).difference(files):
            raise ValueError(f"the descriptor set lacks {min(missing)}; {_MAKE}")
        self._pool = DescriptorPool()
        try:
            for name in TopologicalSorter(imports).static_order():
                self._pool.Add(files[name])
        except (TypeError, CycleError) as error:
            raise ValueError(f"the descriptor set is not valid ({error}); {_MAKE}") from None
        self._methods = {
            f"{service.full_name}/{method.name}": method
            for name in files
            for service in self._pool.FindFileByName(name).services_by_name.values()
            for method in service.methods
        }

    def method(self, name: str) -> Method:
        found = self._methods.get(name)
        if found is None:
            known = ", ".join(list(self._methods)[:50]) or "none"
            raise ValueError(f"there is no method {name}; the methods are: {known}")
        if found.client_streaming:
            raise ValueError(
                f"{name} takes a stream, and an action sends one message; use a unary or "
                "server-streaming method"
            )
        return Method(found, self._pool)
