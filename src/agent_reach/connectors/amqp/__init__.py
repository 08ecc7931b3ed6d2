"""The `amqp` kind: an action publishes one message to RabbitMQ, and waits for its confirm."""

from agent_reach.connectors.amqp.connector import AmqpConnector, describe, read_saved
from agent_reach.connectors.amqp.manifest import AmqpManifest
from agent_reach.connectors.base import Kind

KIND = Kind(AmqpManifest, AmqpConnector, describe=describe, read_saved=read_saved)
