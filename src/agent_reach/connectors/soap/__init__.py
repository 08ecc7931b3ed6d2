"""The `soap` kind: an action is one operation of a WSDL."""

from agent_reach.connectors.base import Kind
from agent_reach.connectors.http.saved import reading_saved
from agent_reach.connectors.soap.connector import SoapConnector, describe
from agent_reach.connectors.soap.discovery import discover, discover_offline
from agent_reach.connectors.soap.manifest import SoapManifest

KIND = Kind(
    SoapManifest,
    SoapConnector,
    discover,
    describe=describe,
    read_saved=reading_saved(SoapConnector),
    discover_offline=discover_offline,
)
