{{- define "nvca-webhook.name" -}}
{{- $name := .Values.fullnameOverride | default .Release.Name -}}
{{- if eq $name "nvca" }}{{ fail "the name nvca belongs to the NVCA operator's webhook configurations; set fullnameOverride" }}{{ end -}}
{{- if not (regexMatch "^[a-z]([-a-z0-9]*[a-z0-9])?$" $name) }}{{ fail "the release's name is not a valid Service name; set fullnameOverride" }}{{ end -}}
{{- $name -}}
{{- end -}}

{{- define "nvca-webhook.selector" -}}
app.kubernetes.io/name: nvca-webhook
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Other pods whose nodes a replica would rather not share. */}}
{{- define "nvca-webhook.avoided" -}}
[]
{{- end -}}

{{- define "nvca-webhook.labels" -}}
{{ include "nvca-webhook.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Binds a role to the server. Takes a list: the root, the role's suffix, and Role or ClusterRole. */}}
{{- define "nvca-webhook.binding" -}}
{{- $root := index . 0 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 2 }}Binding
{{ include "nvca-webhook.metadata" (list $root (index . 1) (eq (index . 2) "Role")) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 2 }}
  name: {{ print (include "nvca-webhook.name" $root) (index . 1) | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "nvca-webhook.serviceAccountName" $root | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end -}}

{{/* A namespace selector that never picks kube-system or the server's own namespace. Takes the root and a selector. */}}
{{- define "nvca-webhook.namespaces" -}}
{{- $selector := deepCopy (index . 1) -}}
{{- with $selector.matchLabels }}{{ $_ := set $selector "matchLabels" (include "nvca-webhook.strings" (list .) | fromJson) }}{{ end -}}
{{- range $expression := $selector.matchExpressions }}
  {{- with .values }}
    {{- $texts := list }}
    {{- range . }}{{ $texts = append $texts (include "nvca-webhook.text" .) }}{{ end }}
    {{- $_ := set $expression "values" $texts }}
  {{- end }}
{{- end -}}
{{- $spared := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "kube-system" (index . 0).Release.Namespace | uniq) -}}
{{- set $selector "matchExpressions" (append ($selector.matchExpressions | default list) $spared) | toJson -}}
{{- end -}}

{{- define "nvca-webhook.proxyNamespaces" -}}
{{- $functions := dict "matchExpressions" (list (dict "key" "nvca.nvcf.nvidia.io/workload-instance-type" "operator" "Exists")) -}}
{{- include "nvca-webhook.namespaces" (list . (.Values.proxy.namespaceSelector | default $functions)) -}}
{{- end -}}

{{/* The namespaces that an NVCA route sees. Takes the root, their kinds, and more labels that they must have. */}}
{{- define "nvca-webhook.functionNamespaces" -}}
{{- $expressions := list (dict "key" "nvca.nvcf.nvidia.io/workload-instance-type" "operator" "In" "values" (index . 1)) -}}
{{- with (index . 0).Values.nvcaRoutes.excludedNamespaces }}
  {{- $expressions = append $expressions (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" .) }}
{{- end -}}
{{- $selector := dict "matchExpressions" $expressions -}}
{{- with index . 2 }}{{ $_ := set $selector "matchLabels" . }}{{ end -}}
{{- include "nvca-webhook.namespaces" (list (index . 0) $selector) -}}
{{- end -}}

{{/*
One webhook entry. It is rendered even when its feature is off, only without rules: an entry that an upgrade added
would have no caBundle at first. No caBundle is ever rendered; the server writes it.
*/}}
{{- define "nvca-webhook.entry" -}}
- name: {{ .name }}.nvca-webhook.io
  admissionReviewVersions: [v1]
  sideEffects: {{ .sideEffects | default "None" }}
  failurePolicy: {{ .failurePolicy | default "Fail" }}
  timeoutSeconds: {{ .root.Values.timeoutSeconds | default 10 }}
  clientConfig:
    service:
      name: {{ include "nvca-webhook.name" .root | quote }}
      namespace: {{ .root.Release.Namespace | quote }}
      port: {{ .root.Values.ports.service }}
      path: {{ .path }}
  {{- with .namespaces }}
  namespaceSelector: {{ . }}
  {{- end }}
  {{- if .enabled }}
  rules:
    {{- range $group, $resources := .resources }}
    - apiGroups: [{{ $group | trimPrefix "core" | quote }}]
      apiVersions: [v1]
      operations: {{ $.operations | default (list "CREATE" "UPDATE") | toJson }}
      resources: {{ toJson $resources }}
      scope: {{ $.scope | default "Namespaced" }}
    {{- end }}
  {{- end }}
{{- end -}}

{{/* The metadata of a webhook configuration. Takes a list: the root, and the user's annotations for it. */}}
{{- define "nvca-webhook.configurationMetadata" -}}
{{- $root := index . 0 -}}
{{- $tls := $root.Values.tls -}}
{{- /* AKS would otherwise take over each namespaceSelector, and Helm 4 then fails on the conflict. */}}
{{- $ours := dict "admissions.enforcer/disabled" "true" -}}
{{- if and (eq $tls.source "cert-manager") (eq (toString ($tls.certManager).injector) "cainjector") }}
  {{- $_ := set $ours "cert-manager.io/inject-ca-from" (printf "%s/%s-cert" $root.Release.Namespace (include "nvca-webhook.name" $root)) }}
{{- end -}}
{{- $annotations := include "nvca-webhook.strings" (list $ours (index . 1)) | fromJson -}}
{{- include "nvca-webhook.metadata" (list $root "" false (dict "annotations" $annotations)) -}}
{{- end -}}
