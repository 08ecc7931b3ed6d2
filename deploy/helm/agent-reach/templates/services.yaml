apiVersion: v1
kind: Service
metadata:
  name: {{ include "agent-reach.name" . }}
  labels: {{- include "agent-reach.labels" . | nindent 4 }}
spec:
  selector: {{- include "agent-reach.selector" . | nindent 4 }}
  # An MCP program that is kept for a caller lives in one pod.
  sessionAffinity: ClientIP
  ports:
    - {name: agents, port: 8080, targetPort: agents, appProtocol: {{ include "agent-reach.scheme" . }}}
---
# Gives each pod a name. Having no address of its own, it cannot be made a load balancer.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "agent-reach.name" . }}-pods
  labels: {{- include "agent-reach.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "agent-reach.selector" . | nindent 4 }}
  {{- if .Values.allowFrom.admin }}
  ports:
    - {name: admin, port: 8090, targetPort: admin, appProtocol: {{ include "agent-reach.scheme" . }}}
  {{- end }}
