{{- include "agent-reach.checks" . }}
{{- $name := include "agent-reach.name" . }}
{{- $scheme := include "agent-reach.scheme" . | upper }}
{{- /* Seconds in which a stopping pod still takes calls, while proxies learn that it has left the Service. */}}
{{- $leaving := 10 }}
{{- $keys := list "AGENT_REACH_MASTER_KEY" "AGENT_REACH_ADMIN_TOKEN" }}
{{- if eq .Values.database "postgresql" }}{{ $keys = append $keys "AGENT_REACH_DATABASE_URL" }}{{ end }}
{{- if gt (int .Values.replicas) 1 }}{{ $keys = append $keys "AGENT_REACH_REDIS_URL" }}{{ end }}
# Not a Deployment: a lock in the home folder is the only proof that a killed pod will send nothing more.
# Its replacement must get the same volume, or the writes that it was sending stay UNKNOWN.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "agent-reach.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-pods
  # A pod that cannot start must not keep the others from being replaced. Upgrades still go one by one.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "agent-reach.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "agent-reach.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # After the drain, a worker has 10 s to store its traces.
      terminationGracePeriodSeconds: {{ add $leaving .Values.drainTimeout 15 }}
      # A Service named agent-reach would fill the settings' prefix with variables such as AGENT_REACH_PORT.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pause container is then process 1, and reaps the orphans of connectors' programs.
      shareProcessNamespace: true
      {{- with .Values.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # On some file systems, a lock whose owner was set again no longer proves anything.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      {{- if eq .Values.database "sqlite" }}
      # `kubectl scale` and autoscalers do not pass through the chart's checks.
      initContainers:
        - name: only-one
          image: {{ quote .Values.image }}
          command:
            - sh
            - -c
            - 'case "$POD" in *-0) ;; *) echo "SQLite serves one pod: scale to 1, or set database to postgresql" >&2; exit 1;; esac'
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "agent-reach.confined" . | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
      {{- end }}
      containers:
        - name: gateway
          image: {{ quote .Values.image }}
          args:
            - serve
            - --host=0.0.0.0
            - --port=8080
            - --admin-host={{ empty .Values.allowFrom.admin | ternary "127.0.0.1" "0.0.0.0" }}
            - --admin-port=8090
            - --workers={{ .Values.workers }}
          ports:
            - {name: agents, containerPort: 8080}
            {{- if .Values.allowFrom.admin }}
            - {name: admin, containerPort: 8090}
            {{- end }}
          envFrom:
            - secretRef:
                name: {{ quote .Values.secret }}
          env:
            # Named one by one, so that the pod does not start if the Secret lacks one.
            {{- range $keys }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ quote $.Values.secret }}, key: {{ . }}}
            {{- end }}
            - {name: AGENT_REACH_HOME, value: /var/lib/agent-reach}
            - {name: AGENT_REACH_DRAIN_TIMEOUT, value: {{ quote .Values.drainTimeout }}}
            - {name: AGENT_REACH_PUBLIC_URL, value: {{ include "agent-reach.url" . | quote }}}
            {{- if .Values.tlsSecret }}
            - {name: AGENT_REACH_TLS_CERT, value: /run/secrets/tls/tls.crt}
            - {name: AGENT_REACH_TLS_KEY, value: /run/secrets/tls/tls.key}
            {{- end }}
            {{- range $variable, $value := omit .Values.env "AGENT_REACH_PUBLIC_URL" }}
            - {name: {{ quote $variable }}, value: {{ quote $value }}}
            {{- end }}
          # Nothing is answered during a migration, whether this pod runs it or waits for it. This allows 30 minutes.
          startupProbe:
            httpGet: {path: /healthz, port: agents, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /readyz, port: agents, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          # Patient, as a restart can leave writes unknown. It does not depend on the database.
          livenessProbe:
            httpGet: {path: /healthz, port: agents, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: {{ $leaving }}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "agent-reach.confined" . | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          # The sandbox closes all of /run/secrets to connectors' programs, so a renewed file is never open to them.
          volumeMounts:
            - {name: home, mountPath: /var/lib/agent-reach}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /run/secrets/tls, readOnly: true}
            {{- end }}
            {{- range $number, $secret := .Values.fileSecrets }}
            - {name: files-{{ $number }}, mountPath: /run/secrets/files/{{ $secret }}, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {}
        {{- with .Values.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
        {{- range $number, $secret := .Values.fileSecrets }}
        - name: files-{{ $number }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 0440}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "agent-reach.selector" . | nindent 14 }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: home
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.storage.size }}
