"""How much a tenant may call, counted across workers and nodes."""
