"""The `smtp` kind: an action hands one mail to a mail server."""

from agent_reach.connectors.base import Kind
from agent_reach.connectors.smtp.connector import SmtpConnector, describe, read_saved
from agent_reach.connectors.smtp.manifest import SmtpManifest

KIND = Kind(SmtpManifest, SmtpConnector, describe=describe, read_saved=read_saved)
