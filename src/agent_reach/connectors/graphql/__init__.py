"""The `graphql` kind: an action is one fixed query or mutation, and its params are the variables."""

from agent_reach.connectors.base import Kind
from agent_reach.connectors.graphql.connector import GraphqlConnector, describe
from agent_reach.connectors.graphql.manifest import GraphqlManifest
from agent_reach.connectors.http.saved import reading_saved

KIND = Kind(GraphqlManifest, GraphqlConnector, describe=describe, read_saved=reading_saved(GraphqlConnector))
