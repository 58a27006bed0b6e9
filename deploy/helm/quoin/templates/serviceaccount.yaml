apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "quoin.name" . }}
  labels: {{- include "quoin.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
