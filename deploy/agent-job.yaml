# An agent that does one task. The sidecar stops when it exits, and the Job completes.
# The orchestrator opens the task for spiffe://TRUST_DOMAIN/ns/NAMESPACE/sa/invoice-job, and stores its ticket:
#   kubectl create secret generic invoice-job-ticket --from-file=ticket
apiVersion: v1
kind: ServiceAccount
metadata:
  name: invoice-job
---
apiVersion: batch/v1
kind: Job
metadata:
  name: invoice-job
spec:
  backoffLimit: 0 # Without the chart's sidecar.redis, a second pod would not have the task's context.
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        app: invoice-job
        phaselock/agent: agent # The container that gets the agent's identity and the client's settings.
    spec:
      serviceAccountName: invoice-job
      automountServiceAccountToken: false
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          image: invoice-agent:1.0.0 # Yours.
          env:
            - name: PHASELOCK_TICKET
              valueFrom:
                secretKeyRef: { name: invoice-job-ticket, key: ticket }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
