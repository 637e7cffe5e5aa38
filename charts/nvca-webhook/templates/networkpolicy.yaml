{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "nvca-webhook.metadata" (list . "" true) }}
spec:
  podSelector:
    matchLabels:
      {{- include "nvca-webhook.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson .Values.networkPolicy.webhookFrom }}
      ports: [{port: webhook, protocol: TCP}]
    {{- with .Values.networkPolicy.metricsFrom }}
    - from: {{ toJson . }}
      ports: [{port: probes, protocol: TCP}]
    {{- end }}
{{- end }}
