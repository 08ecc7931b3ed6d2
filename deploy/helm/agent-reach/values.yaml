# See docs/reference/kubernetes.md.

# Required. An image built from deploy/Dockerfile, with its tag or digest.
image: ""
imagePullSecrets: []

# Required. The name of a Secret whose keys become the gateway's variables. It must have
# AGENT_REACH_MASTER_KEY and AGENT_REACH_ADMIN_TOKEN.
secret: ""
# sqlite or postgresql. With postgresql, the Secret must have AGENT_REACH_DATABASE_URL.
database: sqlite
# More than one needs postgresql, and AGENT_REACH_REDIS_URL in the Secret.
replicas: 1
# Processes in each pod. Give each a core.
workers: 1
# Seconds that a stopping pod waits for calls. A write that takes longer becomes `unknown`.
drainTimeout: 30
# Other variables, none of them secret.
env: {}

# A Secret of type kubernetes.io/tls. With it, both ports speak only TLS.
tlsSecret: ""
# Secrets for `file` credentials. Each is mounted at /run/secrets/files/NAME.
fileSecrets: []

# NetworkPolicy peers.
allowFrom:
  # Empty: anything that can reach the pod.
  agents: []
  # Empty: the admin port listens only on the pod's loopback, for `kubectl exec` and `kubectl port-forward`.
  admin: []

# For the agents' port. There is none without a host.
ingress:
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

# Each pod's home folder. Kubernetes does not let an upgrade change these.
storage:
  size: 10Gi
  className: ""

resources:
  requests:
    cpu: 500m
    memory: 512Mi
# An existing account, for a cloud's workload identity.
serviceAccountName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
