apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "agent-reach.name" . }}
  labels: {{- include "agent-reach.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "agent-reach.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080, protocol: TCP}]
      {{- with .Values.allowFrom.agents }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- with .Values.allowFrom.admin }}
    - ports: [{port: 8090, protocol: TCP}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
