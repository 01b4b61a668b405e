# Workers, the fleet's metrics and the API. Run kubernetes-migrate.yaml first, and put your image in place of
# `ledgerwork:0.2.0`. They read the URL of a role that `ledgerwork db-role` has made:
#
#   kubectl create secret generic ledgerwork --from-literal=LEDGERWORK_DATABASE_URL=postgresql://worker:...
#
# The API vouches for people, so it has a role and a key that no worker has:
#
#   ledgerwork keygen serve.key
#   ledgerwork db-role server --vouch serve.key.pub --database-url "$OWNER_URL"
#   kubectl create secret generic ledgerwork-server --from-literal=LEDGERWORK_DATABASE_URL=postgresql://server:...
#   kubectl create secret generic ledgerwork-server-key --from-file=serve.key
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ledgerwork-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: ledgerwork-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ledgerwork-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # --grace, and ten seconds to hand the rest over and exit.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: ledgerwork:0.2.0
          args: [worker, "quickstart:app", --grace, 25s, --metrics-host, 0.0.0.0, --metrics-port, "9464"]
          envFrom:
            - secretRef: {name: ledgerwork}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          # It passes during an outage of the database, when a restart would lose the results that a worker holds.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          # No limit on CPU: a worker that is throttled for a whole lease loses its steps.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: work, mountPath: /var/lib/ledgerwork}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: work, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ledgerwork-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: ledgerwork-worker}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ledgerwork-metrics
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: ledgerwork-metrics}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ledgerwork-metrics}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: metrics
          image: ledgerwork:0.2.0
          args: [metrics, --host, 0.0.0.0, --port, "9464"]
          envFrom:
            - secretRef: {name: ledgerwork}
          ports:
            - {name: metrics, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 15
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ledgerwork-server
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: ledgerwork-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ledgerwork-server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: server
          image: ledgerwork:0.2.0
          args: [serve, --host, 0.0.0.0, --port, "8000", --key, /var/lib/ledgerwork-keys/serve.key]
          envFrom:
            - secretRef: {name: ledgerwork-server}
          ports:
            - {name: http, containerPort: 8000}
          # The server's /healthz asks the database, so it is no test of liveness.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: key, mountPath: /var/lib/ledgerwork-keys, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: key, secret: {secretName: ledgerwork-server-key, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: ledgerwork
spec:
  selector: {app.kubernetes.io/name: ledgerwork-server}
  ports:
    - {name: http, port: 80, targetPort: http}
