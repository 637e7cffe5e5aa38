{{- define "nvca-standby.name" -}}
{{- $name := .Values.fullnameOverride | default .Release.Name -}}
{{- if eq $name "nvca" }}{{ fail "the name nvca belongs to the NVCA operator's objects; set fullnameOverride" }}{{ end -}}
{{- if not (regexMatch "^[a-z]([-a-z0-9]*[a-z0-9])?$" $name) }}{{ fail "the release's name is not a valid Service name; set fullnameOverride" }}{{ end -}}
{{- $name -}}
{{- end -}}

{{/* The usual selector labels are the agent's on our pods, so we select by one of our own. */}}
{{- define "nvca-standby.selector" -}}
nvca-webhook.io/standby: {{ .Release.Name | quote }}
{{- end -}}

{{- define "nvca-standby.labels" -}}
{{ include "nvca-standby.selector" . }}
app.kubernetes.io/name: nvca-standby
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* What the operator's Service selects. */}}
{{- define "nvca-standby.agentLabels" -}}
app.kubernetes.io/name: nvca
app.kubernetes.io/instance: nvca
app.kubernetes.io/managed-by: nvca-operator
{{- end -}}

{{/* Other pods whose nodes a replica would rather not share. Being apart from the other standby weighs more. */}}
{{- define "nvca-standby.avoided" -}}
- weight: 10
  podAffinityTerm:
    topologyKey: kubernetes.io/hostname
    labelSelector:
      matchLabels: {{ include "nvca-standby.agentLabels" . | fromYaml | toJson }}
      matchExpressions:
        - {key: nvca-webhook.io/standby, operator: DoesNotExist}
{{- end -}}

{{- define "nvca-standby.recordsFailures" -}}
{{- dig "enabled" true (.Values.failureRecord | default dict) -}}
{{- end -}}

{{- define "nvca-standby.record" -}}
{{ include "nvca-standby.name" . }}-failures
{{- end -}}

{{/* Binds a role to the server. Takes a list: the root, the role's suffix, and Role or ClusterRole. */}}
{{- define "nvca-standby.binding" -}}
{{- $root := index . 0 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 2 }}Binding
{{ include "nvca-standby.metadata" (list $root (index . 1) (eq (index . 2) "Role")) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 2 }}
  name: {{ print (include "nvca-standby.name" $root) (index . 1) | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "nvca-standby.serviceAccountName" $root | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end -}}
