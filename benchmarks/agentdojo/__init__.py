"""AgentDojo's tasks and attacks, replayed through a gateway. docs/guides/injection.md gives the method."""
