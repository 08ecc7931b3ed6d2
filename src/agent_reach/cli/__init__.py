"""The `agent-reach` command. Private."""
