# Three nodes on one store. docs/deploying.md has the steps, and the Secret that this needs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tickonce
data:
  jobs.toml: |
    [jobs.hello]
    every = "1m"
    command = 'echo "hello from $TICKONCE_NODE"'
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tickonce
spec:
  replicas: 3
  selector:
    matchLabels: { app.kubernetes.io/name: tickonce }
  template:
    metadata:
      labels: { app.kubernetes.io/name: tickonce }
    spec:
      # Longer than a shutdown can take: 37 s, with the default --drain and grace.
      terminationGracePeriodSeconds: 40
      # Commands inherit the node's files and variables, so it gets none that it does not need.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: tickonce }
      containers:
        - name: tickonce
          # Built from deploy/Dockerfile. Put your own registry before the name.
          image: tickonce:0.1.0
          args: [serve, /etc/tickonce/jobs.toml, --log-format, json]
          env:
            # By key, so that no pod starts without it and runs every job on a store of its own.
            - name: TICKONCE_STORE
              valueFrom:
                secretKeyRef: { name: tickonce, key: store }
            # With this, no link that makes an admin is printed into the pod's log.
            - name: TICKONCE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: tickonce, key: admin-token }
          ports:
            - { name: http, containerPort: 8421 }
          # Nothing answers until the node has reached its store.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          # Not /readyz: a restart cannot bring the store back, and would end runs that outlast the outage.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          # It gives the store 2 s. A pod that is not ready loses its requests, and not its jobs.
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 3
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            # The whole folder: with subPath, a changed ConfigMap would never reach the node.
            - { name: jobs, mountPath: /etc/tickonce, readOnly: true }
            - { name: home, mountPath: /var/lib/tickonce }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: jobs, configMap: { name: tickonce } }
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: tickonce
spec:
  selector: { app.kubernetes.io/name: tickonce }
  ports:
    - { name: http, port: 8421, targetPort: http }
