# The worker as a native sidecar of your app (Kubernetes 1.29 or later). Set
# both images, and put the database's URL and two different tokens, each from
# `openssl rand -hex 16`, into three files of these names:
#
#   kubectl create secret generic soloist --from-file=database-url --from-file=token --from-file=read-token
#   kubectl apply --filename kubernetes.yaml
#   kubectl exec app-0 --container soloist -- worker status
#
# In a StatefulSet a pod keeps its name, which is the member's id.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: app
spec:
  replicas: 3
  serviceName: soloist
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      # The app stops first, and then the worker has --drain.
      terminationGracePeriodSeconds: 65
      initContainers:
        - name: soloist
          image: soloist:latest
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          args: [serve]
          env:
            # A pod is out of service while its sidecar has exited.
            - {name: SOLOIST_AWAIT_DATABASE, value: "true"}
            - {name: SOLOIST_LISTEN, value: ":7480"}
            - {name: SOLOIST_APP_URL, value: "http://127.0.0.1:8080"}
            - {name: SOLOIST_DATABASE_URL_FILE, value: /etc/soloist/database-url}
            - {name: SOLOIST_TOKEN_FILE, value: /etc/soloist/token}
            - {name: SOLOIST_READ_TOKEN_FILE, value: /etc/soloist/read-token}
          ports:
            - {name: soloist, containerPort: 7480}
          # There is no readiness probe, which would count for the whole pod, and
          # no startup probe, which would hold back the app. /healthz does not
          # depend on the database.
          livenessProbe:
            httpGet: {path: /healthz, port: soloist}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: soloist, mountPath: /etc/soloist, readOnly: true}
      containers:
        - name: app
          image: your-app:latest
          ports:
            - {name: http, containerPort: 8080}
      volumes:
        - name: soloist
          secret: {secretName: soloist}
---
# One address for each worker, also while its app is not ready. Scrape them all.
apiVersion: v1
kind: Service
metadata:
  name: soloist
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: app}
  ports:
    - {name: soloist, port: 7480, targetPort: soloist}
