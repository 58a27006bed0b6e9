{{- $name := include "quoin.name" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "quoin.labels" . | nindent 4 }}
spec:
  selector: {{- include "quoin.selector" . | nindent 4 }}
  ports:
    - {name: client, port: 2379, targetPort: client}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-peers
  labels: {{- include "quoin.labels" . | nindent 4 }}
    app.kubernetes.io/component: peers
spec:
  clusterIP: None
  # Members must resolve each other's names before they can become ready.
  publishNotReadyAddresses: true
  selector: {{- include "quoin.selector" . | nindent 4 }}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
    - {name: metrics, port: 2381}
