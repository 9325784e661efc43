# Set the addresses and the image, and create the secret:
#   kubectl create secret generic wattsift --from-literal=WATTSIFT_KAFKA_PASSWORD=... --from-literal=WATTSIFT_REDIS_PASSWORD=...
apiVersion: v1
kind: ConfigMap
metadata:
  name: wattsift
data:
  WATTSIFT_KAFKA_BOOTSTRAP: kafka:9093
  WATTSIFT_KAFKA_SECURITY_PROTOCOL: SASL_SSL
  WATTSIFT_KAFKA_SASL_MECHANISM: SCRAM-SHA-512
  WATTSIFT_KAFKA_USERNAME: wattsift
  WATTSIFT_REDIS_URL: rediss://redis:6380/0
  # The kubelet and Prometheus connect from outside the pod. The port serves aggregate metrics and no meter data.
  WATTSIFT_HTTP_HOST: 0.0.0.0
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wattsift
spec:
  replicas: 2
  # A rolling update would run two model versions at once, and reset a partition's meter state on each reassignment.
  strategy:
    type: Recreate
  selector:
    matchLabels: {app.kubernetes.io/name: wattsift}
  template:
    metadata:
      labels: {app.kubernetes.io/name: wattsift}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: wattsift:0.1.0
          envFrom:
            - configMapRef: {name: wattsift}
            - secretRef: {name: wattsift}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wattsift
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: wattsift}
