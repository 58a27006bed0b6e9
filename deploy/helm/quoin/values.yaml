# docs/deploying.md describes scaling, restoring and the Secrets.

# Required: where you have pushed the image of deploy/Dockerfile, with its tag or digest.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The number of members. Before you lower it, by a rollback too, run `quoin leave` for the pods that are to go.
replicas: 3
# Stops all members, and keeps their volumes.
stopped: false

backup:
  # An s3:// URL, without credentials.
  url: ""
  # A Secret with variables for the bucket, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  credentialsSecret: ""
  # In place of a URL: a PersistentVolumeClaim that all members can mount (ReadWriteMany).
  claim: ""

restore:
  # With `stopped`, replaces each member's data with the latest state in the backups.
  enabled: false
  # More flags for `quoin restore`, such as --to-time=2030-01-31T09:14:00Z. Only with `enabled`.
  args: []

# Secrets of your own. The chart creates each one that is not named here.
secrets:
  # Each has tls.crt, tls.key and ca.crt. `server` and `root` are from one authority, and `peer` is from another.
  server: ""
  peer: ""
  root: ""
  # Has encryption-key and root-users.
  keys: ""

tls:
  # Users that get a Secret with a client certificate, named NAME-client-USER.
  clients: []
  # More DNS names that clients reach the cluster under.
  extraNames: []
  # How long a certificate lasts. An upgrade in the last third of that time renews it.
  days: 365
  clusterDomain: cluster.local

# Mounts root's certificate, so that `kubectl exec POD -- quoin ...` acts as root.
rootInPods: true

storage:
  # Kubernetes lets no upgrade change these two. To grow a volume, edit its claim.
  size: 20Gi
  className: ""
  # Keep this well below the size, since the volume also holds the Raft log.
  quota: 8Gi

# How much history to keep. "0" is for clients that compact by themselves.
compaction: 24h
# More server flags and variables.
extraArgs: []
extraEnv: []

resources:
  requests: {cpu: 500m, memory: 2Gi}
  limits: {memory: 2Gi}

# "required" gives each member a node of its own, and "preferred" tries to.
antiAffinity: required
nodeSelector: {}
tolerations: []
topologySpreadConstraints: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

serviceAccount:
  # Such as the one that binds a cloud role for the bucket.
  annotations: {}

networkPolicy:
  # Keeps the peer port to the members.
  enabled: true
  # Who may reach the client port, as a NetworkPolicy's `from`. Empty is everybody, who still needs a certificate.
  clients: []

serviceMonitor:
  # Needs the Prometheus operator's resource definitions.
  enabled: false
  labels: {}
  interval: 30s
