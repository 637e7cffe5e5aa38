{{/*
What the project's charts do alike. Each has its own copy, so that it installs straight from its folder.

A template must cope with a value that is missing: Helm removes one that is set to null, and
`helm upgrade --reuse-values` leaves out those that the installed release did not know.
*/}}

{{/* A scalar as its author wrote it. Helm reads a number as a float, which would print as 2.0240101e+07. */}}
{{- define "nvca-shield.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* Merges a list of maps into one of strings, as JSON. A later map wins, and a null removes a key. */}}
{{- define "nvca-shield.strings" -}}
{{- $merged := dict -}}
{{- range . }}
  {{- range $key, $value := . }}
    {{- $_ := set $merged $key (include "nvca-shield.text" $value) }}
    {{- if kindIs "invalid" $value }}{{ $_ := unset $merged $key }}{{ end }}
  {{- end }}
{{- end -}}
{{- toJson $merged -}}
{{- end -}}

{{/* An object's annotations and labels. Takes a list: the root, and a dict with its own `annotations` and `labels`. */}}
{{- define "nvca-shield.annotationsAndLabels" -}}
{{- $v := (index . 0).Values -}}
{{- $own := index . 1 -}}
{{- $standard := include "nvca-shield.labels" (index . 0) | fromYaml -}}
{{- with include "nvca-shield.strings" (list ($v.global).commonAnnotations $v.commonAnnotations $own.annotations) | fromJson -}}
annotations:
  {{- toYaml . | nindent 2 }}
{{ end -}}
labels:
  {{- include "nvca-shield.strings" (list ($v.global).commonLabels $v.commonLabels $own.labels $standard) | fromJson | toYaml | nindent 2 }}
{{- end -}}

{{/*
The metadata of an object. Takes a list: the root, a suffix for the name, whether it is namespaced,
and optionally a dict with its own `annotations`, `labels` and `namespace`.
*/}}
{{- define "nvca-shield.metadata" -}}
{{- $root := index . 0 -}}
{{- $own := slice . 3 | first | default dict -}}
metadata:
  name: {{ print (include "nvca-shield.name" $root) (index . 1) | quote }}
  {{- if index . 2 }}
  namespace: {{ $own.namespace | default $root.Release.Namespace | quote }}
  {{- end }}
  {{- include "nvca-shield.annotationsAndLabels" (list $root $own) | nindent 2 }}
{{- end -}}
