# An agent that serves many tasks, each of which arrives with its ticket.
# Its tasks are opened for spiffe://TRUST_DOMAIN/ns/NAMESPACE/sa/invoice-agent.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: invoice-agent
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: invoice-agent
spec:
  replicas: 1 # More need the chart's sidecar.redis, so that any of them can serve any task.
  selector:
    matchLabels: { app: invoice-agent }
  template:
    metadata:
      labels:
        app: invoice-agent
        phaselock/agent: agent # The container that gets the agent's identity and the client's settings.
    spec:
      serviceAccountName: invoice-agent
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          image: invoice-agent:1.0.0 # Yours.
          ports:
            - { name: http, containerPort: 8080 }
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
---
apiVersion: v1
kind: Service
metadata:
  name: invoice-agent
spec:
  selector: { app: invoice-agent }
  ports:
    - { name: http, port: 80, targetPort: http }
