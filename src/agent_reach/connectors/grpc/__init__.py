"""The `grpc` kind: an action is one call of a unary or server-streaming method."""

from agent_reach.connectors.base import Kind
from agent_reach.connectors.grpc.connector import GrpcConnector, describe, read_saved
from agent_reach.connectors.grpc.discovery import discover, discover_offline
from agent_reach.connectors.grpc.manifest import GrpcManifest

KIND = Kind(
    GrpcManifest,
    GrpcConnector,
    discover,
    describe=describe,
    read_saved=read_saved,
    discover_offline=discover_offline,
)
