"""The admin API: a route for each operation, and `/metrics`."""
