{{- if (.Values.dashboard).enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "nvca-standby.metadata" (list . "-dashboard" true .Values.dashboard) }}
data:
  nvca-standby.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
