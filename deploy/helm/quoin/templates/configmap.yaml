{{- $name := include "quoin.name" . -}}
{{- $join := list -}}
{{- range until (int .Values.replicas) -}}
{{- $join = append $join (printf "https://%s-%d.%s:2380" $name . (include "quoin.domain" $)) -}}
{{- end -}}
# These follow the number of replicas. They are not in the pod template, so that scaling restarts no member.
# A cluster is founded only if every pod is empty, so the pods of a scale-up can never found a second one.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "quoin.labels" . | nindent 4 }}
data:
  QUOIN_BOOTSTRAP_EXPECT: {{ int .Values.replicas | quote }}
  QUOIN_JOIN: {{ join "," $join | quote }}
