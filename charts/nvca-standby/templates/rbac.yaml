{{- /* A standby only reads, but for its own record of failures. */ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "nvca-standby.metadata" (list . "" true) }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [nvca-webhook-tls-server-certs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [agent-config]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [nvca]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- if eq (include "nvca-standby.recordsFailures" .) "true" }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "nvca-standby.record" . | quote }}]
    verbs: [get, update]
  {{- end }}
---
{{ include "nvca-standby.binding" (list . "" "Role") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "nvca-standby.metadata" (list . "" false) }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nvcf-miniservice-metadata]
    verbs: [get, list, watch]
  {{- /* The name of the Kata class is a setting of the agent's, which the chart does not know. */}}
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [nvca]
    verbs: [list, watch]
  {{- if eq (include "nvca-standby.recordsFailures" .) "true" }}
  - apiGroups: [nvca.nvcf.nvidia.io]
    resources: [miniservices, icmsrequests]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events, pods]
    verbs: [list, watch]
  {{- end }}
---
{{ include "nvca-standby.binding" (list . "" "ClusterRole") }}
