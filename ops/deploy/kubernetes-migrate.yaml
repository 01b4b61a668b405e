# Run this before each release of Ledgerwork itself, and wait for it to complete. Only it has the owner's URL:
#
#   kubectl create secret generic ledgerwork-owner --from-literal=LEDGERWORK_DATABASE_URL=postgresql://owner:...
apiVersion: batch/v1
kind: Job
metadata:
  name: ledgerwork-migrate
spec:
  backoffLimit: 3
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: migrate
          image: ledgerwork:0.2.0
          # The first migration makes this identity the admin of the built-in governance profile.
          args: [migrate, --identity, admin]
          envFrom:
            - secretRef: {name: ledgerwork-owner}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
