{{/* The server's config file. */}}
{{- define "nvca-webhook.config" -}}
{{- $v := .Values -}}
{{- if eq (int $v.ports.webhook) (int $v.ports.probes) }}{{ fail "ports.webhook and ports.probes must differ" }}{{ end -}}
{{/* These checks are not in the schema, whose errors would quote the URL and its password. */}}
{{- if contains "@" (print $v.proxy.httpProxy $v.proxy.httpsProxy) }}
{{- fail "a proxy URL must not hold credentials, which would end up in the Deployment; use proxy.credentialsSecret" }}
{{- end -}}
{{- if not (regexMatch "^((?i)http://[^ ]+)?$" $v.proxy.httpProxy) }}{{ fail "proxy.httpProxy must be an http:// URL" }}{{ end -}}
{{- if not (regexMatch "^((?i)https?://[^ ]+)?$" $v.proxy.httpsProxy) }}{{ fail "proxy.httpsProxy must be an http:// or https:// URL" }}{{ end -}}
{{- $proxy := omit $v.proxy "failurePolicy" -}}
{{- $_ := set $proxy "namespaceSelector" (include "nvca-webhook.proxyNamespaces" . | fromJson) -}}
{{- $_ := set $proxy "fallbackFolder" "/etc/nvca-webhook-proxy" -}}
{{- dict
  "installation" (dict "name" (include "nvca-webhook.name" .) "clusterDomain" $v.clusterDomain)
  "nvcaRoutes" (pick $v.nvcaRoutes "enabled")
  "agent" $v.agent
  "cluster" $v.cluster
  "webhook" (set (deepCopy $v.webhook) "svcAddress" (printf ":%d" (int $v.ports.webhook)))
  "server" (set (deepCopy $v.server) "probeAddress" (printf ":%d" (int $v.ports.probes)))
  "tls" $v.tls
  "proxy" $proxy
  "validation" (omit $v.validation "enabled")
  "telemetry" $v.telemetry
  | toYaml -}}
{{- end -}}
