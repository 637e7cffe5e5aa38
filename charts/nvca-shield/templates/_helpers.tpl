{{- define "nvca-shield.name" -}}
{{- .Values.fullnameOverride | default .Release.Name -}}
{{- end -}}

{{- define "nvca-shield.labels" -}}
app.kubernetes.io/name: nvca-shield
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* rewrite or refuse. The beta API can be served while its feature gate is off, and then does nothing, so auto does not trust it. */}}
{{- define "nvca-shield.mode" -}}
{{- $mode := .Values.mode | default "auto" -}}
{{- if ne $mode "auto" }}{{ $mode }}
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}rewrite
{{- else }}refuse
{{- end -}}
{{- end -}}

{{/* The version of MutatingAdmissionPolicy. Under `helm template` no kind is known, not even the validating one. */}}
{{- define "nvca-shield.mutatingVersion" -}}
{{- $served := .Capabilities.APIVersions -}}
{{- if $served.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}v1
{{- else if $served.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" }}v1beta1
{{- else if $served.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
  {{- fail "mode=rewrite needs MutatingAdmissionPolicy, which this cluster does not serve (Kubernetes 1.36 does); set mode=refuse" }}
{{- else }}v1
{{- end -}}
{{- end -}}

{{/*
A CEL string with the pattern of a passing fault's message. It holds from the message's start,
because a denial can quote anything that a tenant wrote.
*/}}
{{- define "nvca-shield.passing" -}}
{{- $combined := `\(combined from similar events\): ` -}}
{{- $statefulSet := `[A-Za-z]+ (Claim \S+ for )?Pod \S+ in StatefulSet \S+ failed error: (\[?failed to create PVC \S+: )?` -}}
{{- $controller := list `Error creating: ` `Error creating job: ` `Failed to create new replica set "[^"]*": ` $statefulSet | join "|" -}}
{{- $noAnswer := `Internal error occurred: failed calling webhook "` -}}
{{- $retryable := `admission webhook "[^"]*" denied the request: temporarily unavailable: ` -}}
r'^({{ $combined }})?({{ $controller }})?({{ $noAnswer }}|{{ $retryable }})'
{{- end -}}

{{/* CEL: whether the object is an event that the agent takes for a failure, but that tells of a passing fault. */}}
{{- define "nvca-shield.isPassingEvent" -}}
object.?reason.orValue('') in ['FailedCreate', 'FailedUpdate', 'ReplicaSetCreateError'] && object.?message.orValue('').matches({{ include "nvca-shield.passing" . }})
{{- end -}}

{{/* CEL: whether the object has such a condition. Takes a list: its type and its status. */}}
{{- define "nvca-shield.hasPassingCondition" -}}
object.?status.?conditions.orValue([]).exists(c, c.type == '{{ index . 0 }}' && c.status == '{{ index . 1 }}' && c.?message.orValue('').matches({{ include "nvca-shield.passing" . }}))
{{- end -}}

{{/*
A policy up to what it does, which the caller adds. Takes a dict: `root`, `kind`, `version`, `suffix`,
`group`, `resource`, `operations`, and `condition`, which is CEL.
*/}}
{{- define "nvca-shield.policy" -}}
apiVersion: admissionregistration.k8s.io/{{ .version }}
kind: {{ .kind }}Binding
{{ include "nvca-shield.metadata" (list .root .suffix false) }}
spec:
  policyName: {{ print (include "nvca-shield.name" .root) .suffix | quote }}
  {{- if eq .kind "ValidatingAdmissionPolicy" }}
  validationActions: [Deny]
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/{{ .version }}
kind: {{ .kind }}
{{ include "nvca-shield.metadata" (list .root .suffix false) }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector:
      matchLabels:
        nvca.nvcf.nvidia.io/workload-instance-type: miniservice
    objectSelector: {}
    resourceRules:
      - apiGroups: [{{ quote .group }}]
        apiVersions: [v1]
        operations: {{ toJson .operations }}
        resources: [{{ .resource }}]
        scope: Namespaced
  matchConditions:
    - name: passing-fault
      expression: {{ quote .condition }}
{{- end -}}

{{/* What the agent reads, as a map of arguments for `nvca-shield.policy`, in YAML. */}}
{{- define "nvca-shield.signs" -}}
events:
  suffix: -events
  group: ""
  resource: events
  operations: [CREATE]
  condition: {{ include "nvca-shield.isPassingEvent" . | quote }}
replicaSets:
  suffix: -replicasets
  group: apps
  resource: replicasets/status
  operations: [UPDATE]
  condition: {{ include "nvca-shield.hasPassingCondition" (list "ReplicaFailure" "True") | quote }}
deployments:
  suffix: -deployments
  group: apps
  resource: deployments/status
  operations: [UPDATE]
  condition: {{ include "nvca-shield.hasPassingCondition" (list "Progressing" "False") | quote }}
{{- end -}}

{{/*
PromQL: the webhooks, in each cluster, for which one of some counters has moved or has just appeared. Takes a list: the counters, and for how long.
*/}}
{{- define "nvca-shield.counted" -}}
{{- $time := index . 1 -}}
{{- $parts := list -}}
{{- range index . 0 -}}
  {{- $parts = append $parts (printf "(%s != %s offset %s) or (%s unless %s offset %s)" . . $time . . $time) -}}
{{- end -}}
group by (cluster, name) ({{ join " or " $parts }})
{{- end -}}
