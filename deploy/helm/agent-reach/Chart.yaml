apiVersion: v2
name: agent-reach
description: A gateway through which AI agents act on business systems
type: application
version: 0.2.0
appVersion: "0.2.0"
# The first release in which a preStop hook can sleep.
kubeVersion: ">=1.30.0-0"
