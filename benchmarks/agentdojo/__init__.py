"""AgentDojo's tasks and attacks, replayed through a gateway. docs/reference/agentdojo.md gives the method."""
