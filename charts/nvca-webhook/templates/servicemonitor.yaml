{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "nvca-webhook.metadata" (list . "" true) }}
{{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "nvca-webhook.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
