{{- if (.Values.prometheusRule).enabled }}
{{- $ours := printf "namespace=%q,service=%q" .Release.Namespace (include "nvca-standby.name" .) }}
{{- $alerts := list
  (dict "name" "NvcaStandbyReplicasMissing" "severity" "warning" "for" "15m"
    "expr" (printf "(sum(nvca_webhook_ready{%s}) or vector(0)) < %d" $ours (int .Values.replicas))
    "summary" "Fewer standbys are ready than the chart asks for. Run `nvca-webhook status`.")
  (dict "name" "NvcaStandbyAnswering" "severity" "warning" "for" "15m"
    "expr" (printf `sum by (reason) (rate(nvca_webhook_fallbacks_total{%s,reason!="self"}[10m])) > 0` $ours)
    "summary" "The agent's server does not answer, so the standby does in its place.")
  (dict "name" "NvcaWebhookOperatorCertificateUntrusted" "severity" "critical" "for" "10m"
    "expr" (printf "nvca_webhook_operator_certificate_untrusted{%s} == 1" $ours)
    "summary" "The NVCA operator made a certificate that its own caBundles do not trust.")
  (dict "name" "NvcaWebhookErrors" "severity" "warning" "for" "10m"
    "expr" (printf `sum(rate(nvca_webhook_requests_total{%s,code!="200"}[5m])) > 0` $ours)
    "summary" "Admission requests get no review. nvca_webhook_refusals_total gives the reason.")
}}
{{ include "nvca-standby.prometheusRule" (list . $alerts) }}
{{- end }}
