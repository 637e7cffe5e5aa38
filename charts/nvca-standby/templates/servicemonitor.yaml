{{- $monitor := .Values.serviceMonitor | default dict }}
{{- if $monitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "nvca-standby.metadata" (list . "" true $monitor) }}
spec:
  namespaceSelector:
    matchNames: [{{ quote .Release.Namespace }}]
  selector:
    matchLabels:
      {{- include "nvca-standby.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      {{- range $key := list "interval" "scrapeTimeout" }}
      {{- with get $monitor $key }}
      {{ $key }}: {{ . }}
      {{- end }}
      {{- end }}
{{- end }}
