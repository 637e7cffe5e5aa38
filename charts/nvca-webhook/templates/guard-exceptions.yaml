{{- range $name, $text := include "nvca-webhook.exceptionParts" . | fromJson }}
---
apiVersion: v1
kind: ConfigMap
{{ include "nvca-webhook.metadata" (list $ (trimPrefix (include "nvca-webhook.name" $) $name) true) }}
immutable: true
data:
  {{ $name }}: {{ toJson $text }}
{{- end }}
