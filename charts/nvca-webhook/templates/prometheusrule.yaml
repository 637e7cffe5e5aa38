{{- if .Values.prometheusRule.enabled }}
{{- $ours := printf "namespace=%q,service=%q" .Release.Namespace (include "nvca-webhook.name" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "nvca-webhook.metadata" (list . "" true) }}
{{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: nvca-webhook
      rules:
        - alert: NvcaWebhookDown
          expr: absent(nvca_webhook_ready{ {{- $ours -}} } == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica is ready. Run `nvca-webhook status`.
        {{- /* The managed CA renews with a third of a leaf's life left, cert-manager with 15 days of 365. */}}
        - alert: NvcaWebhookCertificateNearExpiry
          expr: >-
            nvca_webhook_certificate_expiry_timestamp_seconds{ {{- $ours -}} } - time()
            < (nvca_webhook_certificate_expiry_timestamp_seconds{ {{- $ours -}} }
            - nvca_webhook_certificate_start_timestamp_seconds{ {{- $ours -}} }) / 30
            and nvca_webhook_certificate_expiry_timestamp_seconds{ {{- $ours -}} } > 0
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: The served certificate is in the last thirtieth of its life and has not been renewed.
        - alert: NvcaWebhookTrustNotPublished
          expr: nvca_webhook_trust_published{ {{- $ours -}} } == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: A certificate waits for its CA to reach every caBundle. Run `nvca-webhook status`.
        - alert: NvcaWebhookErrors
          expr: sum(rate(nvca_webhook_requests_total{ {{- $ours -}} ,code!="200"}[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Admission requests get no review. nvca_webhook_refusals_total gives the reason.
        - alert: NvcaWebhookSlow
          expr: histogram_quantile(0.99, sum by (le) (rate(nvca_webhook_latency_seconds_bucket{ {{- $ours -}} }[5m]))) > 0.25
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: One admission in a hundred takes more than 250 ms.
        - alert: NvcaWebhookWatchFailing
          expr: nvca_webhook_watch_healthy{ {{- $ours -}} } == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: A watch is failing, so admissions use an old view of the cluster.
{{- end }}
