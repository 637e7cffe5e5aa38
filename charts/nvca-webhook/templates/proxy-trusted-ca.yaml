{{- if eq .Values.proxy.source "openshift" }}
{{- /* OpenShift fills in the data. */}}
apiVersion: v1
kind: ConfigMap
{{ include "nvca-webhook.metadata" (list . "-trusted-ca" true) }}
    config.openshift.io/inject-trusted-cabundle: "true"
{{- end }}
