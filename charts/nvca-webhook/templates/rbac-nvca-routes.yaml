{{- if .Values.nvcaRoutes.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "nvca-webhook.metadata" (list . "-nvca-routes" false) }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nvcf-miniservice-metadata]
    verbs: [get, list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    resourceNames: [{{ quote .Values.nvcaRoutes.kataNonGpuClass }}, {{ quote .Values.nvcaRoutes.kataGpuClass }}]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [nvca]
    verbs: [list, watch]
---
{{ include "nvca-webhook.binding" (list . "-nvca-routes" "ClusterRole") }}
{{- end }}
