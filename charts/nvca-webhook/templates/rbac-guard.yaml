{{- if ne (include "nvca-webhook.guard" . | fromJson).mode "off" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "nvca-webhook.metadata" (list . "-guard" false) }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nvcf-miniservice-metadata]
    verbs: [get, list, watch]
  {{- if not .Values.nvcaRoutes.enabled }}
  {{- /* Not a Role in the agent's namespace: the operator makes and deletes that namespace. */}}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [agent-config]
    verbs: [list, watch]
  {{- end }}
---
{{ include "nvca-webhook.binding" (list . "-guard" "ClusterRole") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "nvca-webhook.metadata" (list . "-guard" true) }}
rules:
  {{- /* To know when its settings are about to be replaced. */}}
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [{{ include "nvca-webhook.name" . | quote }}]
    verbs: [list, watch]
---
{{ include "nvca-webhook.binding" (list . "-guard" "Role") }}
{{- end }}
