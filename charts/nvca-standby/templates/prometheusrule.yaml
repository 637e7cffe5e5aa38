{{- if (.Values.prometheusRule).enabled }}
{{- $ours := printf "namespace=%q,service=%q" .Release.Namespace (include "nvca-standby.name" .) }}
{{- /* The server in the agent's pod has our metrics too, once its image is swapped. */}}
{{- $both := printf `namespace=%q,service=~"%s|nvca"` .Release.Namespace (include "nvca-standby.name" .) }}
{{- $agents := printf `namespace=%q,service="nvca",endpoint="webhook-https"` .Release.Namespace }}
{{- $expiry := printf "nvca_webhook_certificate_expiry_timestamp_seconds{%s}" $both }}
{{- $start := printf "nvca_webhook_certificate_start_timestamp_seconds{%s}" $both }}
{{- $alerts := list
  (dict "name" "NvcaAgentUnready" "severity" "warning" "for" "5m"
    "expr" (printf `max(nvca_webhook_agent_up{%s,part="pod"}) == 0` $ours)
    "summary" "The agent has no ready pod. Admissions go through the standby, but no function is deployed or removed.")
  (dict "name" "NvcaAgentServerDown" "severity" "warning" "for" "5m"
    "expr" (printf `max(nvca_webhook_agent_up{%s,part="server"}) == 0 or max(up{%s}) == 0` $ours $agents)
    "summary" "The server in the agent's pod does not answer. Run `nvca-webhook status`.")
  (dict "name" "NvcaInstanceLost" "severity" "warning" "for" "0m"
    "expr" (printf `max(increase(nvca_webhook_instance_failures_total{%s,cause="passing-fault"}[1h])) > 0` $ours)
    "summary" "The agent purged an instance over a webhook's passing fault. Run `nvca-webhook explain`.")
  (dict "name" "NvcaStandbyDiffers" "severity" "warning" "for" "0m"
    "expr" (printf `sum by (webhook) (increase(nvca_webhook_comparisons_total{%s,result="different"}[1h])) > 0` $ours)
    "summary" "The standby would have answered otherwise than the agent's server. Run `nvca-webhook compare`.")
  (dict "name" "NvcaWebhookCertificateNearExpiry" "severity" "critical" "for" "10m"
    "expr" (printf "%s - time() < (%s - %s) / 30 and %s > 0" $expiry $expiry $start $expiry)
    "summary" "The operator's certificate is about to end and has not been renewed.")
  (dict "name" "NvcaWebhookWatchFailing" "severity" "warning" "for" "15m"
    "expr" (printf "nvca_webhook_watch_healthy{%s} == 0" $both)
    "summary" "A watch is failing, so the server has an old view of the cluster.")
  (dict "name" "NvcaWebhookInternalDenials" "severity" "warning" "for" "15m"
    "expr" (printf "sum by (webhook) (rate(nvca_webhook_internal_denials_total{%s}[10m])) > 0" $both)
    "summary" "Objects are denied through no fault of their own, as when metadata is broken.")
  (dict "name" "NvcaStandbyReplicasMissing" "severity" "warning" "for" "15m"
    "expr" (printf "(sum(nvca_webhook_ready{%s}) or vector(0)) < %d" $ours (int .Values.replicas))
    "summary" "Fewer standbys are ready than the chart asks for. Run `nvca-webhook status`.")
  (dict "name" "NvcaStandbyAnswering" "severity" "warning" "for" "15m"
    "expr" (printf `sum by (reason) (rate(nvca_webhook_fallbacks_total{%s,reason!="self"}[3m])) > 0` $ours)
    "summary" "The agent's server does not answer, so the standby does in its place.")
  (dict "name" "NvcaWebhookOperatorCertificateUntrusted" "severity" "critical" "for" "10m"
    "expr" (printf "nvca_webhook_operator_certificate_untrusted{%s} == 1" $both)
    "summary" "The NVCA operator made a certificate that its own caBundles do not trust.")
  (dict "name" "NvcaWebhookErrors" "severity" "warning" "for" "10m"
    "expr" (printf `sum(rate(nvca_webhook_requests_total{%s,code!="200"}[5m])) > 0` $both)
    "summary" "Admission requests get no review. nvca_webhook_refusals_total gives the reason.")
}}
{{ include "nvca-standby.prometheusRule" (list . $alerts) }}
{{- end }}
