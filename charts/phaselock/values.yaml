# docs/kubernetes.md describes each value. Those marked "Required" have no default.

image:
  repository: '' # Required: where you pushed the image that deploy/Dockerfile builds.
  tag: '' # The chart's appVersion by default.
  digest: ''
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets, which the release's namespace and each agent namespace must hold.

trustDomain: '' # Required.
clusterDomain: cluster.local

trust:
  keys: '' # Required: --set-file trust.keys=keys/trust.json
  issuer: phaselock
  audience: phaselock

policy: # One of the two is required.
  bundle: '' # --set-file policy.bundle=policy.jws
  existingConfigMap: '' # With the key policy.jws.

# Required: the namespaces in which agents run, and whose tasks each may serve.
#   acme-agents: { tenants: [acme] }
agents: {}

# Required: who may open and steer tasks.
#   - { id: spiffe://TRUST_DOMAIN/ns/workflows/sa/orchestrator, tenants: [acme] }
orchestrators: []

# Wherever a value takes a `secret`, its settings that end in "File" name keys of that Secret.

broker:
  keysSecret: phaselock-broker-keys # With the key broker.keys.json.
  postgres: {} # { url, secret, passwordFile, caFile, ... }. Without it, SQLite on the volume below.
  volume: { size: 10Gi, storageClass: '' }
  replicas: 1
  autoscaling: { enabled: false, maxReplicas: 10, cpuPercent: 70 }
  resources:
    requests: { cpu: 500m, memory: 256Mi }
    limits: { memory: 1Gi }
  tenantLimits: {}
  rpc: { drainMs: 25000 }
  env: []
  podAnnotations: {}
  serviceAccountAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ''

gateway:
  keysSecret: phaselock-gateway-keys # With the key gateway.keys.json.
  secrets: # One of the two is required.
    existingSecret: '' # Each of its keys is one tool secret.
    vault: {} # { url, auth: { method: kubernetes, role }, secret, caFile, ... }
    vaultAudience: '' # Of the service account token that logs in to Vault. By default, the API server's.
  postgres: {}
  volume: { size: 2Gi, storageClass: '' }
  replicas: 1
  autoscaling: { enabled: false, maxReplicas: 10, cpuPercent: 70 }
  resources:
    requests: { cpu: 250m, memory: 192Mi }
    limits: { memory: 768Mi }
  rpc: { drainMs: 25000 }
  env: []
  podAnnotations: {}
  serviceAccountAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ''

sidecar:
  redis: {} # { url, secret, passwordFile, caFile, ... }. Without it, contexts are in SQLite and end with their pod.
  port: 7600
  adminPort: 7601
  cacheSize: 64MiB
  volumeSize: 1Gi
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 768Mi }
  rpc: { drainMs: 25000 }

injection:
  enabled: true
  apiVersion: '' # Of MutatingAdmissionPolicy. By default, the newest that the cluster serves.

# Renders nothing: for a chart that depends on this one only to use its "phaselock.inject" template.
templatesOnly: false

spire:
  register: true # Create the ClusterSPIFFEIDs.
  className: '' # Of the SPIRE controller manager.
  csiDriver: csi.spiffe.io
  socket: spire-agent.sock

# These two log in to the daemons' PostgreSQL databases as roles of their own. Each Secret has the keys that
# broker.postgres and gateway.postgres name.
migration: # Hooks that migrate before an install or an upgrade, so that the daemons' roles need not own the tables.
  enabled: false
  user: phaselock_owner
  secret: phaselock-owner-postgres
retention: # CronJobs that archive and remove old evidence, and purge the gateway's journal.
  enabled: false
  user: phaselock_retention
  secret: phaselock-retention-postgres
  schedule: '17 3 * * *'
  olderThan: 90d
  archiveClaim: '' # An existing PersistentVolumeClaim.
  acceptRevoked: [] # Ids of signing keys that were revoked in a rotation and never leaked.

# Replaces the brokers and gateways with one idle pod each, in which to restore a backup.
maintenance: false

networkPolicy:
  enabled: true
  brokerFrom: [] # More peers that may call the broker, such as an orchestrator outside the cluster.
  metricsFrom:
    - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } }
  brokerEgress: [] # Rules beyond the gateway and the ports of DNS, PostgreSQL and the trace collector.
  gatewayEgress: [] # Rules for tools and Vault. With none, the gateway may connect anywhere.

telemetry:
  logLevel: info

monitoring:
  podMonitor: { enabled: false, labels: {} }
  alerts: { enabled: false, labels: {} }
  dashboard: { enabled: false, labels: { grafana_dashboard: '1' } }

user: 65532 # The uid and gid of every container. null leaves them to the platform, as OpenShift needs.
