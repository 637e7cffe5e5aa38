{{- /* docs/reference/security.md gives the reason for each permission. This Role also owns what lasts as long as the release. */ -}}
{{- $name := include "nvca-webhook.name" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "nvca-webhook.metadata" (list . "" true) }}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    resourceNames: [{{ quote $name }}]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-ca]
    verbs: [list, watch, create, patch, update, delete]
  {{- with .Values.webhook.tlsSecretName }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ quote . }}]
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, patch, update, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [nvca-webhook.io]
    resources: [admissionservers]
    resourceNames: [{{ quote $name }}]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [nvca-webhook.io]
    resources: [admissionservers/status]
    resourceNames: [{{ quote $name }}]
    verbs: [update]
  - apiGroups: [nvca-webhook.io]
    resources: [certificaterevocationrequests]
    verbs: [list, watch]
  - apiGroups: [nvca-webhook.io]
    resources: [certificaterevocationrequests/status]
    verbs: [update]
---
{{ include "nvca-webhook.binding" (list . "" "Role") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "nvca-webhook.metadata" (list . "" false) }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ quote $name }}]
    verbs: [list, watch, patch]
---
{{ include "nvca-webhook.binding" (list . "" "ClusterRole") }}
