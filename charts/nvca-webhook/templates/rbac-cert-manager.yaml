{{- if eq .Values.tls.source "cert-manager" }}
{{- /* This Role owns the Certificate and its Secret, so they go when the source changes. */}}
{{- $name := include "nvca-webhook.name" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "nvca-webhook.metadata" (list . "-cert-manager" true) }}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    resourceNames: [{{ $name }}-cert-manager]
    verbs: [get]
  - apiGroups: [cert-manager.io]
    resources: [certificates]
    resourceNames: [{{ $name }}-cert]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [cert-manager.io]
    resources: [certificates/status]
    resourceNames: [{{ $name }}-cert]
    verbs: [patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-cert]
    verbs: [list, watch, patch, delete]
---
{{ include "nvca-webhook.binding" (list . "-cert-manager" "Role") }}
{{- end }}
