# Three members inside Kubernetes, for applications. Before you apply this, set the image and create the join token:
#
#   kubectl create secret generic quoin-join --from-literal=token="$(openssl rand -hex 32)"
#
# Traffic is not encrypted, so the NetworkPolicy admits only pods labelled quoin-client=true.
apiVersion: v1
kind: Service
metadata:
  name: quoin
spec:
  selector: {app.kubernetes.io/name: quoin}
  ports:
    - {name: client, port: 2379}
---
apiVersion: v1
kind: Service
metadata:
  name: quoin-peers
spec:
  clusterIP: None
  # Members must resolve each other's names before they can become ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: quoin}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
    - {name: metrics, port: 2381}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quoin
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: quoin}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: quoin
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: quoin}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: quoin}
    - from:
        - podSelector:
            matchLabels: {quoin-client: "true"}
      ports:
        - port: client
    - ports:
        - port: metrics
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: quoin
spec:
  serviceName: quoin-peers
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: quoin}
  template:
    metadata:
      labels: {app.kubernetes.io/name: quoin}
    spec:
      automountServiceAccountToken: false
      # The Service named quoin would otherwise set variables that begin with QUOIN_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: quoin}
      containers:
        - name: quoin
          image: quoin
          args:
            - serve
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/quoin
            - --listen-client-urls=http://0.0.0.0:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=http://$(POD_NAME).quoin-peers:2379
            - --initial-advertise-peer-urls=http://$(POD_NAME).quoin-peers:2380
            - --bootstrap-expect=3
            - --join=http://quoin-0.quoin-peers:2380,http://quoin-1.quoin-peers:2380,http://quoin-2.quoin-peers:2380
            - --join-token-file=/etc/quoin/token
            - --auto-compaction-retention=24h
            # Keep this well below the size of the volume, which also holds the Raft log.
            - --quota-backend-bytes=8589934592
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          startupProbe:
            httpGet: {path: /livez, port: 2381}
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /livez, port: 2381}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 2381}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/quoin}
            - {name: join, mountPath: /etc/quoin, readOnly: true}
      volumes:
        - name: join
          secret: {secretName: quoin-join}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
