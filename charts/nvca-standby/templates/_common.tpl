{{/*
What the project's charts do alike. Each has its own copy, so that it installs straight from its folder.

A template must cope with a value that is missing: Helm removes one that is set to null, and
`helm upgrade --reuse-values` leaves out those that the installed release did not know.
*/}}

{{/* A scalar as its author wrote it. Helm reads a number as a float, which would print as 2.0240101e+07. */}}
{{- define "nvca-standby.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* Merges a list of maps into one of strings, as JSON. A later map wins, and a null removes a key. */}}
{{- define "nvca-standby.strings" -}}
{{- $merged := dict -}}
{{- range . }}
  {{- range $key, $value := . }}
    {{- $_ := set $merged $key (include "nvca-standby.text" $value) }}
    {{- if kindIs "invalid" $value }}{{ $_ := unset $merged $key }}{{ end }}
  {{- end }}
{{- end -}}
{{- toJson $merged -}}
{{- end -}}

{{/* An object's annotations and labels. Takes a list: the root, and a dict with its own `annotations` and `labels`. */}}
{{- define "nvca-standby.annotationsAndLabels" -}}
{{- $v := (index . 0).Values -}}
{{- $own := index . 1 -}}
{{- $standard := include "nvca-standby.labels" (index . 0) | fromYaml -}}
{{- with include "nvca-standby.strings" (list ($v.global).commonAnnotations $v.commonAnnotations $own.annotations) | fromJson -}}
annotations:
  {{- toYaml . | nindent 2 }}
{{ end -}}
labels:
  {{- include "nvca-standby.strings" (list ($v.global).commonLabels $v.commonLabels $own.labels $standard) | fromJson | toYaml | nindent 2 }}
{{- end -}}

{{/*
The metadata of an object. Takes a list: the root, a suffix for the name, whether it is namespaced,
and optionally a dict with its own `annotations`, `labels` and `namespace`.
*/}}
{{- define "nvca-standby.metadata" -}}
{{- $root := index . 0 -}}
{{- $own := slice . 3 | first | default dict -}}
metadata:
  name: {{ print (include "nvca-standby.name" $root) (index . 1) | quote }}
  {{- if index . 2 }}
  namespace: {{ $own.namespace | default $root.Release.Namespace | quote }}
  {{- end }}
  {{- include "nvca-standby.annotationsAndLabels" (list $root $own) | nindent 2 }}
{{- end -}}

{{- define "nvca-standby.serviceAccountName" -}}
{{- (.Values.serviceAccount).name | default (include "nvca-standby.name" .) -}}
{{- end -}}

{{- define "nvca-standby.image" -}}
{{- $image := .Values.image -}}
{{- $path := splitList "/" $image.repository -}}
{{- with (.Values.global).imageRegistry | default $image.registry }}
  {{- /* As for a container runtime, a first part with a dot or a colon is a host. */}}
  {{- if and (rest $path) (regexMatch "[.:]|^localhost$" (first $path)) }}{{ $path = rest $path }}{{ end }}
  {{- $path = prepend $path (trimSuffix "/" .) }}
{{- end -}}
{{- $tag := include "nvca-standby.text" $image.tag -}}
{{- $hasTag := contains ":" (last $path) -}}
{{- if and $hasTag (or $tag (and $image.digest (contains "@" (last $path)))) }}
  {{- fail "image.repository ends in a tag or a digest, and image.tag or image.digest gives another; keep one of them" }}
{{- end -}}
{{- join "/" $path -}}
{{- if $image.digest }}@{{ $image.digest }}{{ else if not $hasTag }}:{{ $tag | default .Chart.AppVersion }}{{ end -}}
{{- end -}}

{{/* A list of tolerations or variables as JSON, with each `value` as a string. */}}
{{- define "nvca-standby.withTextValues" -}}
{{- $items := deepCopy (. | default list) -}}
{{- range $items }}
  {{- if hasKey . "value" }}{{ $_ := set . "value" (include "nvca-standby.text" .value) }}{{ end }}
{{- end -}}
{{- toJson $items -}}
{{- end -}}

{{/* A variable that holds a field of the pod. Takes its name and the field's path. */}}
{{- define "nvca-standby.fieldVariable" -}}
{{- dict "name" (index . 0) "valueFrom" (dict "fieldRef" (dict "apiVersion" "v1" "fieldPath" (index . 1))) | toJson -}}
{{- end -}}

{{/* A container's variables. Takes the chart's own and the user's. Server-side apply refuses a name twice, so the last wins. */}}
{{- define "nvca-standby.env" -}}
{{- $all := include "nvca-standby.withTextValues" (concat (index . 0) (index . 1 | default list)) | fromJsonArray -}}
{{- $last := dict -}}
{{- range $position, $variable := $all }}{{ $_ := set $last $variable.name $position }}{{ end -}}
{{- range $position, $variable := $all }}
{{- if eq $position (get $last $variable.name) }}
- {{ toJson $variable }}
{{- end }}
{{- end }}
{{- end -}}

{{/* A duration such as 1m30s in whole seconds, rounded up. */}}
{{- define "nvca-standby.seconds" -}}
{{- $units := dict "ms" 0.001 "s" 1 "m" 60 "h" 3600 "d" 86400 -}}
{{- $seconds := 0 -}}
{{- range regexFindAll "[0-9.]+[a-z]+" . -1 }}
  {{- $seconds = addf $seconds (mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[a-z]+" .))) }}
{{- end -}}
{{- ceil $seconds | int -}}
{{- end -}}

{{/* The user's tolerations as JSON, and ours for a lost node, whose pods Kubernetes would otherwise replace only after 300 s. */}}
{{- define "nvca-standby.tolerations" -}}
{{- $given := include "nvca-standby.withTextValues" .Values.tolerations | fromJsonArray -}}
{{- $all := $given -}}
{{- range $key := list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" }}
  {{- $isGiven := false }}
  {{- range $given }}
    {{- if and (eq (.key | default $key) $key) (eq (.effect | default "NoExecute") "NoExecute") }}{{ $isGiven = true }}{{ end }}
  {{- end }}
  {{- if not $isGiven }}
    {{- $all = append $all (dict "key" $key "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 30) }}
  {{- end }}
{{- end -}}
{{- toJson $all -}}
{{- end -}}

{{/*
The user's affinity as JSON. Unless it has a podAntiAffinity, replicas prefer other zones, then other nodes, and last
whatever the chart's `avoided` adds.

Zones are here and not in a spread constraint: the scheduler ignores all of a pod's constraints on a node that lacks the
key of any one, and bare metal has no zones.
*/}}
{{- define "nvca-standby.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- if not $affinity.podAntiAffinity }}
  {{- $siblings := dict "labelSelector" (dict "matchLabels" (include "nvca-standby.selector" . | fromYaml)) "matchLabelKeys" (list "pod-template-hash") }}
  {{- $terms := concat (list
    (dict "weight" 100 "podAffinityTerm" (merge (dict "topologyKey" "topology.kubernetes.io/zone") $siblings))
    (dict "weight" 20 "podAffinityTerm" (merge (dict "topologyKey" "kubernetes.io/hostname") $siblings))
  ) (include "nvca-standby.avoided" . | fromYamlArray) }}
  {{- $_ := set $affinity "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" $terms) }}
{{- end -}}
{{- toJson $affinity -}}
{{- end -}}

{{/* The fields of a pod's spec that say where it runs, as whom, and how long it has to stop. */}}
{{- define "nvca-standby.podSettings" -}}
{{- $v := .Values -}}
serviceAccountName: {{ include "nvca-standby.serviceAccountName" . | quote }}
automountServiceAccountToken: true
enableServiceLinks: false
{{- /* After the delay, the server finishes its requests and gives up its Lease. */}}
{{- $delay := include "nvca-standby.text" ($v.server).shutdownDelay | default "5s" }}
terminationGracePeriodSeconds: {{ include "nvca-standby.seconds" $delay | add 25 }}
securityContext: {{ $v.securityContext | default (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) | toJson }}
{{- range $key := list "imagePullSecrets" "priorityClassName" }}
{{- with get $v $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with $v.nodeSelector }}
nodeSelector: {{ include "nvca-standby.strings" (list .) }}
{{- end }}
tolerations: {{ include "nvca-standby.tolerations" . }}
affinity: {{ include "nvca-standby.affinity" . }}
{{- $byNode := dict "topologyKey" "kubernetes.io/hostname" "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway" "matchLabelKeys" (list "pod-template-hash") }}
topologySpreadConstraints:
  {{- range $v.topologySpreadConstraints | default (list $byNode) }}
  {{- $selector := .labelSelector | default (dict "matchLabels" (include "nvca-standby.selector" $ | fromYaml)) }}
  - {{ set (deepCopy .) "labelSelector" $selector | toJson }}
  {{- end }}
{{- end -}}

{{- define "nvca-standby.containerSecurityContext" -}}
{{- $restricted := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
{{- .Values.containerSecurityContext | default $restricted | toJson -}}
{{- end -}}

{{/* Takes a list: the root, and the alerts. docs/runbook.md has a section under each one's name. */}}
{{- define "nvca-standby.prometheusRule" -}}
{{- $root := index . 0 -}}
{{- $rule := $root.Values.prometheusRule -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "nvca-standby.metadata" (list $root "" true $rule) }}
spec:
  groups:
    - name: nvca-webhook
      rules:
        {{- range index . 1 }}
        - alert: {{ .name }}
          expr: {{ .expr | quote }}
          for: {{ .for }}
          labels: {{ include "nvca-standby.strings" (list (dict "severity" .severity) $rule.alertLabels) }}
          annotations:
            summary: {{ .summary | quote }}
            runbook: docs/runbook.md#{{ lower .name }}
            runbook_url: {{ print ($rule.runbookUrl | default "docs/runbook.md") "#" (lower .name) | quote }}
        {{- end }}
{{- end -}}
