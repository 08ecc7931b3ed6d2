"""Running a workflow. Its steps are ordinary tasks, and all that it knows is in the ledger."""
