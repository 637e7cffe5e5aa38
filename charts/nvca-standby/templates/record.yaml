{{- if eq (include "nvca-standby.recordsFailures" .) "true" }}
{{- /* The standbys write its data. The template has none, so that an upgrade or a rollback leaves that as it is. */}}
apiVersion: v1
kind: ConfigMap
{{ include "nvca-standby.metadata" (list . "-failures" true (dict "labels" (dict "nvca-webhook.io/failure-record" "true"))) }}
{{- end }}
