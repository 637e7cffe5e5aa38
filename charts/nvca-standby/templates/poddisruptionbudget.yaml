{{- $budget := .Values.podDisruptionBudget | default dict }}
{{- if dig "enabled" true $budget }}
{{- /* As text, so that 0 counts as set. */}}
{{- $minimum := include "nvca-standby.text" $budget.minAvailable }}
{{- $maximum := include "nvca-standby.text" $budget.maxUnavailable }}
{{- if and $minimum $maximum }}{{ fail "set only one of podDisruptionBudget.minAvailable and podDisruptionBudget.maxUnavailable" }}{{ end }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "nvca-standby.metadata" (list . "" true) }}
spec:
  {{- if $minimum }}
  minAvailable: {{ $minimum }}
  {{- else }}
  maxUnavailable: {{ $maximum | default 1 }}
  {{- end }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "nvca-standby.selector" . | nindent 6 }}
{{- end }}
