apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "nvca-webhook.metadata" (list . "" true) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "nvca-webhook.selector" . | nindent 6 }}
