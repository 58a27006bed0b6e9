apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "quoin.name" . }}
  labels: {{- include "quoin.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "quoin.selector" . | nindent 6 }}
