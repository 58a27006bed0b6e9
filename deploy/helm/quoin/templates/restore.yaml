{{- if .Values.restore.enabled -}}
{{- $name := include "quoin.name" . -}}
{{- $members := list -}}
{{- range until (int .Values.replicas) -}}
{{- $members = append $members (printf "%s-%d=https://%s-%d.%s:2380" $name . $name . (include "quoin.domain" $)) -}}
{{- end -}}
{{- /* This ConfigMap lasts from before the first Job until all have succeeded in one run. No member starts meanwhile. */ -}}
{{- if not (lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-restoring" $name)) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-restoring
  labels: {{- include "quoin.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-upgrade
    helm.sh/hook-weight: "-1"
data:
  # A rollback runs none of the chart's checks, but a member exits when it cannot read this file.
  ETCD_CONFIG_FILE: /a-restore-is-unfinished/run-it-again
{{- end }}
---
# Helm deletes an object only as a hook's, so this one takes the place of the first and then goes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-restoring
  annotations:
    helm.sh/hook: post-upgrade
    helm.sh/hook-weight: "1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- range until (int .Values.replicas) }}
---
# A hook, so that Helm waits for it and reports its failure, and no rollback runs it again.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-restore-{{ . }}
  labels: {{- include "quoin.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{ toJson $.Values.podLabels }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      {{- include "quoin.pod" $ | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: restore
          {{- include "quoin.container" $ | nindent 10 }}
          args:
            - restore
            - {{ include "quoin.backupURL" $ | quote }}
            - --force
            - --name={{ $name }}-{{ . }}
            - --data-dir=/var/lib/quoin
            - --initial-cluster={{ join "," $members }}
            - --encryption-key-file=/etc/quoin/keys/encryption-key
            {{- range $.Values.extraArgs }}
            {{- if hasPrefix "--memory-budget=" . }}
            - {{ quote . }}
            {{- end }}
            {{- end }}
            {{- range $.Values.restore.args }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson $.Values.extraEnv }}
          {{- with $.Values.backup.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/quoin}
            - {name: keys, mountPath: /etc/quoin/keys, readOnly: true}
            {{- if $.Values.backup.claim }}
            - {name: backups, mountPath: /var/backups/quoin}
            {{- end }}
      volumes:
        {{- include "quoin.sharedVolumes" $ | nindent 8 }}
        - name: data
          persistentVolumeClaim: {claimName: data-{{ $name }}-{{ . }}}
{{- end -}}
{{- end -}}
