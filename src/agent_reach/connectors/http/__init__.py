"""The `http` kind: an action is one request to a REST-like API."""

from agent_reach.connectors.base import Kind
from agent_reach.connectors.http.connector import HttpConnector, describe
from agent_reach.connectors.http.manifest import HttpManifest
from agent_reach.connectors.http.saved import reading_saved

KIND = Kind(HttpManifest, HttpConnector, describe=describe, read_saved=reading_saved(HttpConnector))
