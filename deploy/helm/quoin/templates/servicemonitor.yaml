{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "quoin.name" . }}
  labels: {{- merge (include "quoin.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  # This Service also lists the members that are not ready, whose metrics matter most.
  selector:
    matchLabels: {{- include "quoin.selector" . | nindent 6 }}
      app.kubernetes.io/component: peers
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end -}}
