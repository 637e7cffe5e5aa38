{{- $account := .Values.serviceAccount | default dict }}
{{- if dig "create" true $account }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nvca-standby.serviceAccountName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nvca-standby.annotationsAndLabels" (list . $account) | nindent 2 }}
{{- end }}
