{{- $name := include "quoin.name" . -}}
{{- $host := printf "$(POD_NAME).%s" (include "quoin.domain" .) -}}
{{- $mounted := concat (list "server" "peer") (.Values.rootInPods | ternary (list "root") list) -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "quoin.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-peers
  replicas: {{ .Values.stopped | ternary 0 (int .Values.replicas) }}
  # No member is ready without a quorum, so none may wait for another to be.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "quoin.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "quoin.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "quoin.pod" . | nindent 6 }}
      topologySpreadConstraints: {{ toJson .Values.topologySpreadConstraints }}
      {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "quoin.selector" . | fromYaml)) }}
      affinity:
        podAntiAffinity:
          {{- if eq .Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution: [{{ toJson $apart }}]
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: {{ toJson $apart }}}]
          {{- end }}
      containers:
        - name: quoin
          {{- include "quoin.container" . | nindent 10 }}
          args:
            - serve
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/quoin
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=https://{{ $host }}:2379
            - --initial-advertise-peer-urls=https://{{ $host }}:2380
            - --cert-file=/etc/quoin/server/tls.crt
            - --key-file=/etc/quoin/server/tls.key
            - --trusted-ca-file=/etc/quoin/server/ca.crt
            - --client-cert-auth
            - --peer-cert-file=/etc/quoin/peer/tls.crt
            - --peer-key-file=/etc/quoin/peer/tls.key
            - --peer-trusted-ca-file=/etc/quoin/peer/ca.crt
            - --peer-client-cert-auth
            # A new pod's address has no name in DNS yet, and only members have a certificate from this authority.
            - --peer-skip-client-san-verification
            - --initial-root-users-file=/etc/quoin/keys/root-users
            - --encryption-key-file=/etc/quoin/keys/encryption-key
            - --auto-compaction-retention={{ .Values.compaction }}
            - --quota-backend-bytes={{ .Values.storage.quota }}
            {{- with include "quoin.backupURL" . }}
            - {{ printf "--backup-url=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          envFrom:
            - configMapRef: {name: {{ $name }}}
            - configMapRef: {name: {{ $name }}-restoring, optional: true}
            {{- with .Values.backup.credentialsSecret }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # For the temporary files of `quoin copy` and `quoin undo`: nothing else can be written.
            - {name: TMPDIR, value: /var/lib/quoin}
            {{- if .Values.rootInPods }}
            - {name: ETCDCTL_ENDPOINTS, value: "https://localhost:2379"}
            - {name: ETCDCTL_CACERT, value: /etc/quoin/server/ca.crt}
            - {name: ETCDCTL_CERT, value: /etc/quoin/root/tls.crt}
            - {name: ETCDCTL_KEY, value: /etc/quoin/root/tls.key}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /var/lib/quoin}
            - {name: keys, mountPath: /etc/quoin/keys, readOnly: true}
            {{- range $mounted }}
            - {name: {{ . }}, mountPath: /etc/quoin/{{ . }}, readOnly: true}
            {{- end }}
            {{- if .Values.backup.claim }}
            - {name: backups, mountPath: /var/backups/quoin}
            {{- end }}
      volumes:
        {{- include "quoin.sharedVolumes" . | nindent 8 }}
        {{- range $mounted }}
        - name: {{ . }}
          secret: {secretName: {{ include "quoin.secret" (list $ .) | quote }}, defaultMode: 0440}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
