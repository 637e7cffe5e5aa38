{{- if ne .Values.proxy.source "none" }}
{{- /* This ClusterRole owns the objects in the picked namespaces, so they go when the proxy is turned off. */}}
{{- $name := include "nvca-webhook.name" . }}
{{- $openshift := eq .Values.proxy.source "openshift" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "nvca-webhook.metadata" (list . "-proxy" false) }}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ $name }}-proxy]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nvca-proxy, nvca-proxy-ca]
    verbs: [get, list, watch, create, patch, update, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [nvca-proxy]
    verbs: [get, list, watch, create, patch, update, delete]
  {{- if $openshift }}
  - apiGroups: [config.openshift.io]
    resources: [proxies]
    resourceNames: [cluster]
    verbs: [list, watch]
  {{- end }}
---
{{ include "nvca-webhook.binding" (list . "-proxy" "ClusterRole") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "nvca-webhook.metadata" (list . "-proxy" true) }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-proxy-key]
    verbs: [get]
  {{- with .Values.proxy.credentialsSecret }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ quote . }}]
    verbs: [list, watch]
  {{- end }}
  {{- with ternary (print $name "-trusted-ca") .Values.proxy.trustedCA $openshift }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote . }}]
    verbs: [list, watch]
  {{- end }}
---
{{ include "nvca-webhook.binding" (list . "-proxy" "Role") }}
{{- end }}
