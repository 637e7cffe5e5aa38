apiVersion: v1
kind: ServiceAccount
{{ include "nvca-webhook.metadata" (list . "" true) }}
