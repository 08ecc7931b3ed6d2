{{/* Short enough for the suffixes that a StatefulSet adds to its pods' labels. */}}
{{- define "agent-reach.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "agent-reach.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "agent-reach.labels" -}}
{{ include "agent-reach.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "agent-reach.scheme" -}}
{{ empty .Values.tlsSecret | ternary "http" "https" }}
{{- end }}

{{- define "agent-reach.url" -}}
{{- if get .Values.env "AGENT_REACH_PUBLIC_URL" -}}
{{ .Values.env.AGENT_REACH_PUBLIC_URL }}
{{- else if .Values.ingress.host -}}
https://{{ .Values.ingress.host }}
{{- else -}}
{{ include "agent-reach.scheme" . }}://{{ include "agent-reach.name" . }}.{{ .Release.Namespace }}.svc:8080
{{- end -}}
{{- end }}

{{- define "agent-reach.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}
