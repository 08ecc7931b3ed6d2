"""The `grpc` kind: an action is one call of a unary or server-streaming method."""

from agent_reach.connectors.base import Kind
from agent_reach.connectors.grpc.connector import GrpcConnector, describe
from agent_reach.connectors.grpc.discovery import discover
from agent_reach.connectors.grpc.manifest import GrpcManifest

KIND = Kind(GrpcManifest, GrpcConnector, discover, describe=describe)
