apiVersion: v1
kind: Service
{{ include "nvca-webhook.metadata" (list . "" true (dict "annotations" .Values.serviceAnnotations "labels" .Values.serviceLabels)) }}
spec:
  selector:
    {{- include "nvca-webhook.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: {{ .Values.ports.service }}, targetPort: webhook, protocol: TCP}
    - {name: metrics, port: {{ .Values.ports.probes }}, targetPort: probes, protocol: TCP}
