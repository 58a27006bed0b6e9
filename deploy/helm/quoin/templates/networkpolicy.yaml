{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "quoin.name" . }}
  labels: {{- include "quoin.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "quoin.selector" . | nindent 6 }}
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "quoin.selector" . | nindent 14 }}
    - ports:
        - port: client
      {{- with .Values.networkPolicy.clients }}
      from: {{ toJson . }}
      {{- end }}
    - ports:
        - port: metrics
{{- end -}}
