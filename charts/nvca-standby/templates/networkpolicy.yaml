{{- $policy := .Values.networkPolicy | default dict }}
{{- if $policy.enabled }}
{{- $agentLabels := include "nvca-standby.agentLabels" . | fromYaml }}
{{- $standbys := dict "podSelector" (dict "matchLabels" (include "nvca-standby.selector" . | fromYaml)) }}
{{- $agentPort := $policy.agentPort | default 8443 | int }}
{{- $noStandby := dict "key" "nvca-webhook.io/standby" "operator" "DoesNotExist" }}
{{- range list
  (dict "suffix" "" "pods" $standbys.podSelector "port" (int .Values.ports.webhook) "other" "probes" "from" $policy.webhookFrom)
  (dict "suffix" "-agent" "pods" (dict "matchLabels" $agentLabels "matchExpressions" (list $noStandby)) "port" $agentPort "other" "http"
    "from" (concat $policy.webhookFrom (list $standbys) ($policy.metricsFrom | default list)))
}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "nvca-standby.metadata" (list $ .suffix true) }}
spec:
  podSelector: {{ toJson .pods }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson .from }}
      ports: [{port: {{ .port }}, protocol: TCP}]
    {{- /* A pod that a policy selects is closed on every port, so all the others are opened again. */}}
    - ports:
        {{- if gt .port 1 }}
        - {port: 1, endPort: {{ sub .port 1 }}, protocol: TCP}
        {{- end }}
        {{- if lt .port 65535 }}
        - {port: {{ add1 .port }}, endPort: 65535, protocol: TCP}
        {{- end }}
        - {protocol: UDP}
        {{- /* Some network plugins know no `endPort`. */}}
        - {port: {{ .other }}, protocol: TCP}
{{- end }}
{{- end }}
