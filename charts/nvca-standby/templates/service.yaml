{{- /* For metrics alone: admissions come through the operator's Service. */ -}}
apiVersion: v1
kind: Service
{{ include "nvca-standby.metadata" (list . "" true (dict "annotations" .Values.serviceAnnotations "labels" .Values.serviceLabels)) }}
spec:
  {{- /* A Service with an address would put NVCA_STANDBY_* variables into the agent's next pod. */}}
  clusterIP: None
  selector:
    {{- include "nvca-standby.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.ports.probes }}, targetPort: probes, protocol: TCP}
