{{- $name := include "quoin.name" . -}}
{{- $replicas := int .Values.replicas -}}

{{- if and .Values.backup.url .Values.backup.claim -}}
{{- fail "set backup.url or backup.claim, and not both" -}}
{{- end -}}

{{- if and .Values.restore.args (not .Values.restore.enabled) -}}
{{- fail "restore.args needs restore.enabled, or a later restore would take them unseen: add --set-json 'restore.args=[]'" -}}
{{- end -}}

{{- if and (not .Values.stopped) (lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-restoring" $name)) -}}
{{- fail (printf "a restore is unfinished, so some volumes may have the old data: run it again, with a longer --timeout if it ran out of time. Only if it has changed no volume, you can give it up: kubectl delete -n %s configmap %s-restoring" .Release.Namespace $name) -}}
{{- end -}}

{{- if .Values.restore.enabled -}}
{{- if not (and .Values.stopped (include "quoin.backupURL" .)) -}}
{{- fail "restore.enabled needs stopped=true, and backup.url or backup.claim" -}}
{{- end -}}
{{- if and .Release.IsInstall (lookup "v1" "Service" .Release.Namespace "") -}}
{{- fail "a restore needs the members' volumes: install the chart without restore.enabled and stopped, and then upgrade it" -}}
{{- end -}}
{{- end -}}

{{- range $pod := (lookup "v1" "Pod" .Release.Namespace "").items -}}
{{- if regexMatch (printf "^%s-[0-9]+$" $name) $pod.metadata.name -}}
{{- if $.Values.restore.enabled -}}
{{- fail (printf "%s may still write to the backups: first upgrade with only stopped=true, and wait until the pods are gone" $pod.metadata.name) -}}
{{- end -}}
{{- /* The pod of a member that has left is never ready again. */ -}}
{{- $goes := ge (atoi (trimPrefix (printf "%s-" $name) $pod.metadata.name)) $replicas -}}
{{- range $pod.status.conditions -}}
{{- if and $goes (eq .type "Ready") (eq .status "True") -}}
{{- fail (printf "%s is still a member, and the cluster would count it as failed: first run `kubectl exec -n %s %s-0 -- quoin leave %s`" $pod.metadata.name $.Release.Namespace $name $pod.metadata.name) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
