{{/* Short enough for a StatefulSet, whose name goes into a label with a hash. */}}
{{- define "quoin.name" -}}
{{- $name := ternary .Release.Name (printf "%s-quoin" .Release.Name) (contains "quoin" .Release.Name) -}}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,51}$" $name) -}}
{{- fail (printf "%s cannot name a Service and its pods: begin the release's name with a letter, use no dot, and keep it short" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* Not the name quoin: the Services, budget and policy of the first release's StatefulSet select every pod that has it. */}}
{{- define "quoin.selector" -}}
app.kubernetes.io/name: quoin-cluster
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "quoin.labels" -}}
{{ include "quoin.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* A pod's DNS name is its own name in this domain. */}}
{{- define "quoin.domain" -}}
{{ include "quoin.name" . }}-peers.{{ .Release.Namespace }}.svc
{{- end -}}

{{/* The name of a Secret, from a list of the context and one of server, peer, root and keys. */}}
{{- define "quoin.secret" -}}
{{- $ := index . 0 -}}
{{- $kind := index . 1 -}}
{{- get $.Values.secrets $kind | default (printf "%s-%s" (include "quoin.name" $) $kind) -}}
{{- end -}}

{{- define "quoin.backupURL" -}}
{{- if .Values.backup.claim }}/var/backups/quoin{{ else }}{{ .Values.backup.url }}{{ end -}}
{{- end -}}

{{/* What a member's pod and a restore's have in common, but for their volumes. */}}
{{- define "quoin.pod" -}}
serviceAccountName: {{ include "quoin.name" . }}
automountServiceAccountToken: false
# A Service named quoin would otherwise set variables that begin with QUOIN_.
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
priorityClassName: {{ .Values.priorityClassName | quote }}
{{- end -}}

{{- define "quoin.container" -}}
image: {{ required "set image to where you have pushed Quoin's, as in --set image=REGISTRY/quoin:TAG" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
resources: {{ toJson .Values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end -}}

{{- define "quoin.sharedVolumes" -}}
- name: keys
  secret:
    secretName: {{ include "quoin.secret" (list . "keys") | quote }}
    defaultMode: 0440
    # Not root's password.
    items:
      - {key: encryption-key, path: encryption-key}
      - {key: root-users, path: root-users}
{{- with .Values.backup.claim }}
- name: backups
  persistentVolumeClaim: {claimName: {{ quote . }}}
{{- end }}
{{- end -}}
