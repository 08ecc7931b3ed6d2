"""Making an `http` manifest of a Swagger 2.0, OpenAPI 3.0 or OpenAPI 3.1 document."""
