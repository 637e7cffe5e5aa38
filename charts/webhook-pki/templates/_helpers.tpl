{{- define "webhook-pki.labels" -}}
app.kubernetes.io/name: webhook-pki
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
