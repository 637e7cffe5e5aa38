{{- $rule := .Values.prometheusRule | default dict }}
{{- if $rule.enabled }}
{{- /* The API server counts a call that fails closed as a rejection: with no answer by its error type, and with a retryable one by its code. */}}
{{- $failed := list
  `apiserver_admission_webhook_rejection_count{error_type="calling_webhook_error"}`
  `apiserver_admission_webhook_rejection_count{error_type="no_error",rejection_code="503"}`
}}
{{- $answered := list `apiserver_admission_webhook_request_total{code=~"200|400|403|422"}` }}
{{- /*
A webhook is down if, in some stretch of time up to now, a call has failed and none has been answered. A controller waits twice
as long after each try, so the stretches double too. After a rollout the next try is answered, which ends that.
*/}}
{{- $stretches := list }}
{{- range list "1m" "2m" "4m" "8m" "16m" }}
  {{- $stretches = append $stretches (printf "(%s unless %s)" (include "nvca-shield.counted" (list $failed .)) (include "nvca-shield.counted" (list $answered .))) }}
{{- end }}
{{- $runbook := print ($rule.runbookUrl | default "docs/runbook.md") "#nvcawebhookoutage" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "nvca-shield.metadata" (list . "" true $rule) }}
spec:
  groups:
    - name: nvca-shield
      rules:
        - alert: NvcaWebhookOutage
          expr: {{ join " or " $stretches | quote }}
          for: 1m
          labels: {{ include "nvca-shield.strings" (list (dict "severity" "critical") $rule.alertLabels) }}
          annotations:
            summary: {{ "The webhook {{ $labels.name }} fails closed and does not answer, so pods cannot be made. Run `nvca-webhook status`." | quote }}
            runbook_url: {{ quote $runbook }}
{{- end }}
