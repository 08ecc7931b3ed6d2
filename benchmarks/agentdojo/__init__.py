"""AgentDojo's tasks and attacks, replayed through a gateway. docs/injection.md gives the method."""
