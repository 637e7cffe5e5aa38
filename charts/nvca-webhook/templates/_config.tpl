{{/* The server's config file. */}}
{{- define "nvca-webhook.config" -}}
{{- $v := .Values -}}
{{- if eq (int $v.ports.webhook) (int $v.ports.probes) }}{{ fail "ports.webhook and ports.probes must differ" }}{{ end -}}
{{/* These checks are not in the schema, whose errors would quote the URL and its password. */}}
{{- if contains "@" (print $v.proxy.httpProxy $v.proxy.httpsProxy) }}
{{- fail "a proxy URL must not hold credentials, which would end up in the Deployment; use proxy.credentialsSecret" }}
{{- end -}}
{{- if not (regexMatch "^((?i)http://[^ ]+)?$" ($v.proxy.httpProxy | default "")) }}{{ fail "proxy.httpProxy must be an http:// URL" }}{{ end -}}
{{- if not (regexMatch "^((?i)https?://[^ ]+)?$" ($v.proxy.httpsProxy | default "")) }}{{ fail "proxy.httpsProxy must be an http:// or https:// URL" }}{{ end -}}
{{- $proxy := omit $v.proxy "failurePolicy" -}}
{{- $_ := set $proxy "namespaceSelector" (include "nvca-webhook.proxyNamespaces" . | fromJson) -}}
{{- $_ := set $proxy "fallbackFolder" "/etc/nvca-webhook-proxy" -}}
{{- $webhook := omit $v.webhook "mutatingWebhookConfigurationAnnotations" "validatingWebhookConfigurationAnnotations" -}}
{{- $installation := dict "name" (include "nvca-webhook.name" .) "clusterDomain" $v.clusterDomain -}}
{{- range $key := list "commonLabels" "commonAnnotations" }}
  {{- with include "nvca-webhook.strings" (list (get ($v.global | default dict) $key | default dict) (get $v $key | default dict)) | fromJson }}
    {{- $_ := set $installation $key . }}
  {{- end }}
{{- end -}}
{{- dict
  "installation" $installation
  "nvcaRoutes" (dict "enabled" ($v.nvcaRoutes.enabled | default false))
  "agent" $v.agent
  "cluster" $v.cluster
  "webhook" (set $webhook "svcAddress" (printf ":%d" (int $v.ports.webhook)))
  "server" (set (deepCopy ($v.server | default dict)) "probeAddress" (printf ":%d" (int $v.ports.probes)))
  "tls" $v.tls
  "proxy" $proxy
  "validation" (omit $v.validation "enabled")
  "guard" (include "nvca-webhook.guardConfig" . | fromJson)
  "telemetry" $v.telemetry
  | toYaml -}}
{{- end -}}
