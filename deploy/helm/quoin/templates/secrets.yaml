{{- /*
These Secrets are hooks, and each is rendered only when it is missing or due. Helm does not track a hook's objects, so no
upgrade, rollback or uninstall changes or deletes a key that the volumes and the backups depend on.
*/ -}}
{{- define "quoin.secretHead" -}}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ index . 1 }}
  labels: {{- include "quoin.labels" (index . 0) | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
{{- end -}}

{{- $name := include "quoin.name" . -}}
{{- $namespace := .Release.Namespace -}}
{{- $own := .Values.secrets -}}
{{- $makesCertificates := or (not $own.server) (not $own.peer) (and .Values.rootInPods (not $own.root)) .Values.tls.clients -}}

{{- /* A list is an object even when it is empty, unless there is no cluster to ask. */ -}}
{{- if and (or $makesCertificates (not $own.keys)) (not (lookup "v1" "Service" $namespace "")) -}}
{{- fail "without a cluster to look at, each rendering would make new keys, and the data would be unreadable under them: name your own Secrets in secrets.server, secrets.peer, secrets.root and secrets.keys, or use --dry-run=server, which prints keys" -}}
{{- end -}}
{{- if and $own.server (or .Values.tls.clients (and .Values.rootInPods (not $own.root))) -}}
{{- fail "with secrets.server, clients need certificates from its authority: set secrets.root or rootInPods=false, and leave tls.clients empty" -}}
{{- end -}}
{{- if and $own.root (not $own.server) -}}
{{- fail "secrets.root needs secrets.server, from the same authority" -}}
{{- end -}}

{{- $volume := lookup "v1" "PersistentVolumeClaim" $namespace (printf "data-%s-0" $name) -}}
{{- if eq (dig "metadata" "labels" "app.kubernetes.io/name" "" $volume) "quoin" -}}
{{- fail (printf "the volume data-%s-0 belongs to a StatefulSet from before this chart, which cannot adopt it: give the release another name, and copy the keys as docs/deploying.md describes" $name) -}}
{{- end -}}

{{- if not $own.keys -}}
{{- if not (lookup "v1" "Secret" $namespace (printf "%s-keys" $name)) -}}
{{- if $volume -}}
{{- fail (printf "the volume data-%s-0 exists, but the Secret %s-keys with its encryption key does not: put that back from your copy, or name it in secrets.keys" $name $name) -}}
{{- end -}}
{{- $password := randAlphaNum 32 }}
{{ include "quoin.secretHead" (list . (printf "%s-keys" $name)) }}
data:
  encryption-key: {{ randBytes 32 | b64enc }}
  root-users: {{ htpasswd "root" $password | b64enc }}
  root-password: {{ $password | b64enc }}
{{- end -}}
{{- end -}}

{{- if $makesCertificates -}}
{{- $authorities := dict -}}
{{- with lookup "v1" "Secret" $namespace (printf "%s-ca" $name) -}}
{{- $_ := set $authorities "client" (buildCustomCert (get .data "client-ca.crt") (get .data "client-ca.key")) -}}
{{- $_ := set $authorities "peer" (buildCustomCert (get .data "peer-ca.crt") (get .data "peer-ca.key")) -}}
{{- else -}}
{{- range $kind := list "server" "peer" -}}
{{- if and (not (get $own $kind)) (lookup "v1" "Secret" $namespace (printf "%s-%s" $name $kind)) -}}
{{- fail (printf "the Secret %s-ca is gone, and new authorities would lock out all members and clients: put it back or, if you mean that, delete %s-%s too" $name $name $kind) -}}
{{- end -}}
{{- end }}
{{ include "quoin.secretHead" (list . (printf "%s-ca" $name)) }}
data:
{{- range $side := list "client" "peer" -}}
{{- $ca := genCAWithKey (printf "quoin %s-ca %s" $side (randAlphaNum 8)) 3650 (genPrivateKey "ecdsa") -}}
{{- $_ := set $authorities $side $ca }}
  {{ $side }}-ca.crt: {{ $ca.Cert | b64enc }}
  {{ $side }}-ca.key: {{ $ca.Key | b64enc }}
{{- end -}}
{{- end -}}

{{- /* The wildcards cover the pods of any later scale-up. Helm makes every certificate good for a client too, so the members' have common names that tls.clients cannot give a user. */ -}}
{{- $domain := include "quoin.domain" . -}}
{{- $service := printf "%s.%s.svc" $name $namespace -}}
{{- $pods := list (printf "*.%s" $domain) (printf "*.%s.%s" $domain .Values.tls.clusterDomain) "localhost" -}}
{{- $services := list $name (printf "%s.%s" $name $namespace) $service (printf "%s.%s" $service .Values.tls.clusterDomain) -}}
{{- $wanted := dict -}}
{{- if not $own.peer -}}
{{- $_ := set $wanted "peer" (dict "side" "peer" "subject" "quoin peer" "names" $pods) -}}
{{- end -}}
{{- if not $own.server -}}
{{- $_ := set $wanted "server" (dict "side" "client" "subject" "quoin server" "names" (concat $services $pods .Values.tls.extraNames)) -}}
{{- $_ := set $wanted "root" (dict "side" "client" "subject" "root" "names" list) -}}
{{- /* The JSON gateway refuses a common name. A certificate with no subject needs another name, and this is no host's. */ -}}
{{- $_ := set $wanted "gateway" (dict "side" "client" "subject" "" "names" (list "gateway.invalid")) -}}
{{- end -}}
{{- range .Values.tls.clients -}}
{{- $_ := set $wanted (printf "client-%s" .) (dict "side" "client" "subject" . "names" list) -}}
{{- end -}}

{{- $days := int .Values.tls.days -}}
{{- range $kind, $w := $wanted -}}
{{- $secret := printf "%s-%s" $name $kind -}}
{{- $ca := get $authorities $w.side -}}
{{- $terms := list $w.subject $w.names $days $ca.Cert | toJson | sha256sum -}}
{{- $has := dig "metadata" "annotations" dict (lookup "v1" "Secret" $namespace $secret) -}}
{{- $stamp := "2006-01-02T15:04:05Z" -}}
{{- if or (ne (get $has "quoin/terms") $terms) (lt (get $has "quoin/renew-after") (dateInZone $stamp now "UTC")) -}}
{{- $cert := genSignedCertWithKey $w.subject (has "localhost" $w.names | ternary (list "127.0.0.1" "::1") list) $w.names $days $ca (genPrivateKey "ecdsa") }}
{{ include "quoin.secretHead" (list $ $secret) }}
    quoin/terms: {{ $terms | quote }}
    quoin/renew-after: {{ dateInZone $stamp (dateModify (printf "%dh" (mul $days 16)) now) "UTC" | quote }}
type: kubernetes.io/tls
data:
  tls.crt: {{ $cert.Cert | b64enc }}
  tls.key: {{ $cert.Key | b64enc }}
  ca.crt: {{ $ca.Cert | b64enc }}
{{- end -}}
{{- end -}}
{{- end -}}
