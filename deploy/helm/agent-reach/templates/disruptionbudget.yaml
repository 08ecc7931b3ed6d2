apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "agent-reach.name" . }}
  labels: {{- include "agent-reach.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "agent-reach.selector" . | nindent 6 }}
