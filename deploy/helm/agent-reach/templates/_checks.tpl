{{- define "agent-reach.checks" -}}
{{- if not .Values.image }}
  {{- fail "image is not set: build deploy/Dockerfile, push it to your registry, and set image to its name and tag" }}
{{- end }}
{{- if not .Values.secret }}
  {{- fail "there is no master key: make a Secret with AGENT_REACH_MASTER_KEY and AGENT_REACH_ADMIN_TOKEN, and set secret to its name" }}
{{- end }}
{{- if and (gt (int .Values.replicas) 1) (eq .Values.database "sqlite") }}
  {{- fail "several replicas on SQLite would each have their own database, and could each do the same write: set database to postgresql, or replicas to 1" }}
{{- end }}
{{- $values := dict "AGENT_REACH_DRAIN_TIMEOUT" "drainTimeout" "AGENT_REACH_TLS_CERT" "tlsSecret" "AGENT_REACH_TLS_KEY" "tlsSecret" "AGENT_REACH_HOME" "storage" }}
{{- range $name, $_ := .Values.env }}
  {{- if hasKey $values (upper $name) }}
    {{- fail (printf "env.%s is set by the chart: use %s instead" $name (get $values (upper $name))) }}
  {{- end }}
  {{- if regexMatch "(MASTER_KEY|DATABASE_URL|REDIS_URL|TOKEN|SECRET|SECRET_ID|SECRET_ACCESS_KEY|PASSWORD|_HEADERS)$" (upper $name) }}
    {{- fail (printf "env.%s is a secret, and Helm keeps values in the clear: put it in the Secret %s" $name $.Values.secret) }}
  {{- end }}
{{- end }}
{{- end }}
