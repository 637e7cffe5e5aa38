{{- $monitor := .Values.serviceMonitor | default dict }}
{{- if and $monitor.enabled (dig "agentServer" true $monitor) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "nvca-standby.metadata" (list . "-agent" true $monitor) }}
spec:
  namespaceSelector:
    matchNames: [{{ quote .Release.Namespace }}]
  selector:
    matchLabels:
      {{- include "nvca-standby.agentLabels" . | nindent 6 }}
    matchExpressions:
      - {key: nvca-webhook.io/standby, operator: DoesNotExist}
  podMetricsEndpoints:
    - port: webhook-https
      scheme: https
      {{- /* The operator replaces its CA without notice, and a scrape carries no credential. */}}
      tlsConfig: {insecureSkipVerify: true}
      {{- /* The alerts and the dashboard find it by this label. */}}
      relabelings:
        - {action: replace, targetLabel: service, replacement: nvca}
      {{- range $key := list "interval" "scrapeTimeout" }}
      {{- with get $monitor $key }}
      {{ $key }}: {{ . }}
      {{- end }}
      {{- end }}
{{- end }}
