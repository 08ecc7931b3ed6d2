"""Tables, migrations, the ledger and the batching writer. Private."""
