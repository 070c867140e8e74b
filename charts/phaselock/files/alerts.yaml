# Each alert has an entry in docs/runbook.md. Brokers all report the same counts of tasks, so those rules take the
# maximum in each namespace.
groups:
  - name: phaselock-availability
    rules:
      - alert: PhaselockDependencyDown
        expr: phaselock_dependency_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} cannot use its {{ $labels.dependency }}'
          runbook: docs/runbook.md#phaselockdependencydown
      - alert: PhaselockErrors
        expr: |
          sum without (verdict, reason) (rate(phaselock_rpc_refusals_total{verdict="ERROR", reason!="CANCELLED"}[5m]))
            > 0.05 * sum without (method, verdict, reason) (rate(phaselock_rpc_calls_total[5m]))
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: 'More than 5% of the calls to {{ $labels.instance }} end in an error'
          runbook: docs/runbook.md#phaselockerrors
      - alert: PhaselockOverloaded
        expr: rate(phaselock_rpc_refusals_total{reason="OVERLOADED"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} is shedding load'
          runbook: docs/runbook.md#phaselockoverloaded
      - alert: PhaselockEventLoopLag
        expr: histogram_quantile(0.99, rate(phaselock_event_loop_lag_seconds_bucket[5m])) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Work waits more than 250 ms for its turn on {{ $labels.instance }}'
          runbook: docs/runbook.md#phaselockeventlooplag
      - alert: PhaselockClockSkew
        expr: abs(phaselock_clock_skew_seconds) > 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'On {{ $labels.instance }}, the {{ $labels.clock }} clock is more than a second from the {{ $labels.against }} clock'
          runbook: docs/runbook.md#phaselockclockskew
      - alert: PhaselockCertificateExpiring
        expr: phaselock_certificate_expiry_timestamp_seconds - time() < 600
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: 'The SVID of {{ $labels.instance }} expires within ten minutes'
          runbook: docs/runbook.md#phaselockcertificateexpiring
      - alert: PhaselockHandshakesRefused
        expr: rate(phaselock_tls_handshakes_refused_total[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} keeps refusing TLS handshakes'
          runbook: docs/runbook.md#phaselockhandshakesrefused
  - name: phaselock-policy
    rules:
      - alert: PhaselockPolicyExpiring
        expr: max by (namespace) (phaselock_policy_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The policy expires within a week'
          runbook: docs/runbook.md#phaselockpolicyexpiring
      - alert: PhaselockPolicyExpiresToday
        expr: max by (namespace) (phaselock_policy_expiry_timestamp_seconds) - time() < 86400
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'The policy expires within a day, and every task stops with it'
          runbook: docs/runbook.md#phaselockpolicyexpirestoday
      - alert: PhaselockPolicyRefused
        expr: increase(phaselock_policy_refusals_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} refused a policy bundle'
          runbook: docs/runbook.md#phaselockpolicyrefused
  - name: phaselock-tasks
    rules:
      - alert: PhaselockTaskQuarantined
        expr: max by (namespace) (phaselock_tasks{state="quarantined"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $value }} tasks are quarantined'
          runbook: docs/runbook.md#phaselocktaskquarantined
      - alert: PhaselockOutcomeUnknown
        expr: max by (namespace) (phaselock_unknown_outcomes) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Nobody knows whether {{ $value }} calls to tools took effect'
          runbook: docs/runbook.md#phaselockoutcomeunknown
      - alert: PhaselockApprovalWaiting
        expr: max by (namespace) (phaselock_tasks{state="awaiting_approval"}) > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: 'Tasks have been waiting for approval for an hour'
          runbook: docs/runbook.md#phaselockapprovalwaiting
      - alert: PhaselockOutboxBacklog
        expr: phaselock_outbox_backlog > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} has stored writes that have no receipt'
          runbook: docs/runbook.md#phaselockoutboxbacklog
      - alert: PhaselockAttemptsOpen
        expr: phaselock_ledger_oldest_attempt_age_seconds > 600
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} cannot settle a transition'
          runbook: docs/runbook.md#phaselockattemptsopen
      - alert: PhaselockContextsUndeleted
        expr: max by (namespace) (phaselock_undeleted_context_age_seconds) > 900
        for: 5m
        labels:
          severity: info
        annotations:
          summary: "A closed task's context has not been deleted"
          runbook: docs/runbook.md#phaselockcontextsundeleted
  - name: phaselock-security
    rules:
      - alert: PhaselockHandleReplayed
        expr: sum by (namespace) (increase(phaselock_handle_replays_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: 'A spent handle was presented again'
          runbook: docs/runbook.md#phaselockhandlereplayed
      - alert: PhaselockContextTampered
        expr: |
          increase(phaselock_rpc_refusals_total{reason=~"CONTEXT_(CORRUPT|ROLLED_BACK|WRONG_SCOPE|UNRECEIPTED)|READBACK_MISMATCH|RECEIPT_INVALID"}[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} found state that does not match its evidence: {{ $labels.reason }}'
          runbook: docs/runbook.md#phaselockcontexttampered
      - alert: PhaselockIdentityDenied
        expr: increase(phaselock_rpc_refusals_total{reason="IDENTITY_DENIED"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} denied a workload that has a valid SVID'
          runbook: docs/runbook.md#phaselockidentitydenied
      - alert: PhaselockCheckpointsFailing
        expr: rate(phaselock_checkpoint_failures_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} cannot sign checkpoints over the evidence'
          runbook: docs/runbook.md#phaselockcheckpointsfailing
