{{- if (.Values.prometheusRule).enabled }}
{{- $ours := printf "namespace=%q,service=%q" .Release.Namespace (include "nvca-webhook.name" .) }}
{{- $expiry := printf "nvca_webhook_certificate_expiry_timestamp_seconds{%s}" $ours }}
{{- $start := printf "nvca_webhook_certificate_start_timestamp_seconds{%s}" $ours }}
{{- /*
The managed CA renews with a third of a leaf's life left, and cert-manager with 15 days of 365, so
the last thirtieth is late for both. The operator's certificate is served from the agent's pod or
the standby, so its alert is not limited to this release's Service.
*/}}
{{- $alerts := list
  (dict "name" "NvcaWebhookDown" "severity" "critical" "for" "2m"
    "expr" (printf "absent(nvca_webhook_ready{%s} == 1)" $ours)
    "summary" "No replica is ready. Run `nvca-webhook status`.")
  (dict "name" "NvcaWebhookNotReady" "severity" "critical" "for" "2m"
    "expr" (printf `max by (condition) (nvca_webhook_condition{%s,condition=~"Ready|RuntimeClassFound"}) == 0` $ours)
    "summary" "Pods are refused, or admitted unchecked. Run `nvca-webhook status`.")
  (dict "name" "NvcaWebhookReplicasMissing" "severity" "warning" "for" "15m"
    "expr" (printf "0 < sum(nvca_webhook_ready{%s}) < %d" $ours (int .Values.replicas))
    "summary" "Fewer replicas are ready than the chart asks for.")
  (dict "name" "NvcaWebhookCertificateNearExpiry" "severity" "critical" "for" "10m"
    "expr" (printf "%s - time() < (%s - %s) / 30 and %s > 0" $expiry $expiry $start $expiry)
    "summary" "The served certificate or its CA is about to end and has not been renewed.")
  (dict "name" "NvcaWebhookTrustNotPublished" "severity" "warning" "for" "15m"
    "expr" (printf "nvca_webhook_trust_published{%s} == 0" $ours)
    "summary" "A certificate waits for its CA to reach every caBundle. Run `nvca-webhook status`.")
  (dict "name" "NvcaWebhookOperatorCertificateUntrusted" "severity" "critical" "for" "10m"
    "expr" "nvca_webhook_operator_certificate_untrusted == 1"
    "summary" "The NVCA operator made a certificate that its own caBundles do not trust.")
  (dict "name" "NvcaWebhookErrors" "severity" "warning" "for" "10m"
    "expr" (printf `sum(rate(nvca_webhook_requests_total{%s,code!="200"}[5m])) > 0` $ours)
    "summary" "Admission requests get no review. nvca_webhook_refusals_total gives the reason.")
  (dict "name" "NvcaWebhookInternalDenials" "severity" "warning" "for" "15m"
    "expr" (printf "sum by (webhook) (rate(nvca_webhook_internal_denials_total{%s}[10m])) > 0" $ours)
    "summary" "Objects are denied through no fault of their own, as when metadata is broken.")
  (dict "name" "NvcaWebhookSlow" "severity" "warning" "for" "10m"
    "expr" (printf "histogram_quantile(0.99, sum by (le) (rate(nvca_webhook_latency_seconds_bucket{%s}[5m]))) > 0.25" $ours)
    "summary" "One admission in a hundred takes more than 250 ms.")
  (dict "name" "NvcaWebhookWatchFailing" "severity" "warning" "for" "15m"
    "expr" (printf "nvca_webhook_watch_healthy{%s} == 0" $ours)
    "summary" "A watch is failing, so admissions use an old view of the cluster.")
  (dict "name" "NvcaWebhookRegisteredTwice" "severity" "warning" "for" "5m"
    "expr" (printf "max(nvca_webhook_registered_twice{%s}) == 1" $ours)
    "summary" "Both this chart and the NVCA operator register the NVCA routes.")
  (dict "name" "NvcaWebhookConditionFalse" "severity" "warning" "for" "15m"
    "expr" (printf `max by (condition) (nvca_webhook_condition{%s,condition!~"Ready|RuntimeClassFound|TrustPublished|WatchesHealthy"}) == 0` $ours)
    "summary" "A condition that has no alert of its own is false. Run `nvca-webhook status`.")
}}
{{ include "nvca-webhook.prometheusRule" (list . $alerts) }}
{{- end }}
