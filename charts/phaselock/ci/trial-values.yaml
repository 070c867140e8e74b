# A trial: one broker and one gateway on SQLite, with tool secrets from a Kubernetes Secret.
image: { repository: phaselock }
trustDomain: phaselock.test
trust:
  # Nobody has this key's private half. Give your own: --set-file trust.keys=keys/trust.json
  keys: |
    {"keys": [{"kid": "policy-453f1206", "purpose": "policy", "status": "active", "kty": "EC", "crv": "P-256", "since": "2027-01-02T08:38:18.719Z",
      "x": "OrpQm2XUZD72El15c9UGNsGyejB07Hx-aErA5Pi_lUw", "y": "LrCAqG3E559qlTZvKM6nPPtntGMB6BAWbCGtRt7VEwc"}]}
policy: { existingConfigMap: phaselock-policy }
agents:
  acme-agents: { tenants: [acme] }
orchestrators:
  - { id: spiffe://phaselock.test/ns/workflows/sa/orchestrator, tenants: [acme] }
gateway:
  secrets: { existingSecret: phaselock-tools }
