# Replicas on PostgreSQL, contexts in Redis, secrets in Vault, and two tenants.
image: { repository: phaselock, pullSecrets: [registry] }
trustDomain: phaselock.test
trust:
  # Nobody has this key's private half. Give your own: --set-file trust.keys=keys/trust.json
  keys: |
    {"keys": [{"kid": "policy-453f1206", "purpose": "policy", "status": "active", "kty": "EC", "crv": "P-256", "since": "2027-01-02T08:38:18.719Z",
      "x": "OrpQm2XUZD72El15c9UGNsGyejB07Hx-aErA5Pi_lUw", "y": "LrCAqG3E559qlTZvKM6nPPtntGMB6BAWbCGtRt7VEwc"}]}
policy: { existingConfigMap: phaselock-policy }
agents:
  acme-agents: { tenants: [acme] }
  globex-agents:
    tenants: [globex]
    redis: { url: 'rediss://globex@redis.data.svc:6379' }
orchestrators:
  - { id: spiffe://phaselock.test/ns/workflows/sa/orchestrator, tenants: ['*'] }
broker:
  replicas: 3
  autoscaling: { enabled: true }
  postgres:
    url: postgres://phaselock_broker@postgres.data.svc:5432/phaselock
    secret: phaselock-broker-postgres
    passwordFile: password
    caFile: ca.crt
gateway:
  replicas: 2
  postgres:
    url: postgres://phaselock_gateway@postgres.data.svc:5432/phaselock
    secret: phaselock-gateway-postgres
    passwordFile: password
    caFile: ca.crt
  secrets:
    vault:
      url: https://vault.vault.svc:8200
      auth: { method: kubernetes, role: phaselock-gateway }
    vaultAudience: vault
sidecar:
  redis:
    url: rediss://acme@redis.data.svc:6379
    secret: phaselock-redis
    passwordFile: password
    caFile: ca.crt
migration: { enabled: true }
retention: { enabled: true, archiveClaim: phaselock-archive }
spire: { className: spire-spire }
networkPolicy:
  gatewayEgress:
    - ports: [{ port: 443 }, { port: 8200 }]
monitoring:
  podMonitor: { enabled: true }
  alerts: { enabled: true }
  dashboard: { enabled: true }
