"""The `command` kind: an action runs a program on the gateway's machine."""

from agent_reach.connectors.base import Kind
from agent_reach.connectors.command.connector import CommandConnector, describe, read_saved
from agent_reach.connectors.command.manifest import CommandManifest

KIND = Kind(CommandManifest, CommandConnector, describe=describe, read_saved=read_saved)
