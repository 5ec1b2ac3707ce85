# Three nodes. Build and push the image, name it below, and make the secret first:
#
#   kubectl create secret generic leveret \
#     --from-literal=cluster-secret="$(openssl rand -hex 24)" --from-literal=password="$(openssl rand -hex 16)"
#   kubectl apply -f deploy/kubernetes.yml
apiVersion: v1
kind: Service
metadata:
  name: leveret-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # A node is not ready until it has found its peers.
  selector: {app.kubernetes.io/name: leveret}
  ports:
    - {name: peer, port: 25672}
---
apiVersion: v1
kind: Service
metadata:
  name: leveret
spec:
  selector: {app.kubernetes.io/name: leveret}
  ports:
    - {name: amqp, port: 5672}
    - {name: http, port: 15672}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: leveret
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: leveret}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: leveret
spec:
  serviceName: leveret-peers
  replicas: 3
  podManagementPolicy: Parallel  # No node becomes ready alone.
  minReadySeconds: 10  # In a rolling update, clients settle on a node before the next one stops.
  selector:
    matchLabels: {app.kubernetes.io/name: leveret}
  template:
    metadata:
      labels: {app.kubernetes.io/name: leveret}
    spec:
      enableServiceLinks: false  # They would be LEVERET_* variables, which are settings.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:  # Two nodes on one machine would be a majority that fails together.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: leveret}
      containers:
        - name: leveret
          image: leveret:0.2.0
          env:
            - name: LEVERET_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: LEVERET_PEERS
              value: "leveret-0=leveret-0.leveret-peers.$(NAMESPACE).svc:25672,\
                leveret-1=leveret-1.leveret-peers.$(NAMESPACE).svc:25672,\
                leveret-2=leveret-2.leveret-peers.$(NAMESPACE).svc:25672"
            - name: LEVERET_CLUSTER_SECRET
              valueFrom:
                secretKeyRef: {name: leveret, key: cluster-secret}
            - name: LEVERET_DEFAULT_USER
              value: admin
            - name: LEVERET_DEFAULT_PASSWORD
              valueFrom:
                secretKeyRef: {name: leveret, key: password}
          ports:
            - {name: amqp, containerPort: 5672}
            - {name: http, containerPort: 15672}
            - {name: metrics, containerPort: 15692}
            - {name: peer, containerPort: 25672}
          # A node answers /live while it waits for its peers, so waiting gets no node killed.
          startupProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 2
            failureThreshold: 900  # After a crash inside LMDB, a start checks the whole database.
          livenessProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/leveret}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
