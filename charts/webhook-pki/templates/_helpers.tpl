{{/* A scalar as its author wrote it. Helm reads a number as a float, which would print as 2.0240101e+07. */}}
{{- define "webhook-pki.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* Merges a list of maps into one of strings, as JSON. A later map wins, and a null removes a key. */}}
{{- define "webhook-pki.strings" -}}
{{- $merged := dict -}}
{{- range . }}
  {{- range $key, $value := . }}
    {{- $_ := set $merged $key (include "webhook-pki.text" $value) }}
    {{- if kindIs "invalid" $value }}{{ $_ := unset $merged $key }}{{ end }}
  {{- end }}
{{- end -}}
{{- toJson $merged -}}
{{- end -}}

{{/* An object's annotations and labels. */}}
{{- define "webhook-pki.annotationsAndLabels" -}}
{{- $v := .Values -}}
{{- $standard := dict
  "app.kubernetes.io/name" "webhook-pki"
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/managed-by" .Release.Service -}}
{{- with include "webhook-pki.strings" (list ($v.global).commonAnnotations $v.commonAnnotations) | fromJson -}}
annotations:
  {{- toYaml . | nindent 2 }}
{{ end -}}
labels:
  {{- include "webhook-pki.strings" (list ($v.global).commonLabels $v.commonLabels $standard) | fromJson | toYaml | nindent 2 }}
{{- end -}}

{{/* A duration such as 1h30m in seconds. */}}
{{- define "webhook-pki.seconds" -}}
{{- $units := dict "s" 1 "m" 60 "h" 3600 -}}
{{- $seconds := 0 -}}
{{- range regexFindAll "[0-9]+[a-z]" . -1 }}
  {{- $seconds = add $seconds (mul (regexFind "[0-9]+" . | atoi) (get $units (regexFind "[a-z]" .))) }}
{{- end -}}
{{- $seconds -}}
{{- end -}}

{{/* Seconds as a duration. */}}
{{- define "webhook-pki.duration" -}}
{{- if mod . 3600 }}{{ . }}s{{ else }}{{ div . 3600 }}h{{ end -}}
{{- end -}}

{{/*
How many seconds before its end the CA is renewed.

cert-manager copies the CA into a leaf's ca.crt only when it renews that leaf. A leaf that is issued
just before the CA's renewal must therefore be renewed before the old CA ends. So this is at least
a year, the default life of a leaf, or half the life of a shorter CA.
*/}}
{{- define "webhook-pki.caRenewBefore" -}}
{{- $life := include "webhook-pki.seconds" .Values.ca.duration | atoi -}}
{{- $asked := include "webhook-pki.seconds" (.Values.ca.renewBefore | default "0s") | atoi -}}
{{- max $asked (min (mul 8760 3600) (div $life 2)) -}}
{{- end -}}
