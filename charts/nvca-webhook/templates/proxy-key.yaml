{{- if ne .Values.proxy.source "none" }}
{{- /* Its UID keys the hash by which pods name their proxy settings, so that the hash gives away no password. */}}
apiVersion: v1
kind: Secret
{{ include "nvca-webhook.metadata" (list . "-proxy-key" true) }}
type: Opaque
{{- end }}
