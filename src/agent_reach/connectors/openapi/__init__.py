"""Making an `http` manifest of a Swagger 2.0, OpenAPI 3.0 or OpenAPI 3.1 document."""

from agent_reach.connectors.openapi.importer import Imported, import_openapi

__all__ = ["Imported", "import_openapi"]
