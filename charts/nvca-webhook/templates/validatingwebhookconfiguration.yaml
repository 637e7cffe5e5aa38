{{- $v := .Values -}}
{{- $workloads := dict "root" . "namespaces" (include "nvca-webhook.functionNamespaces" (list . (list "miniservice") nil))
  "failurePolicy" $v.nvcaRoutes.failurePolicy
  "resources" (dict "core" (list "pods") "apps" (list "deployments" "statefulsets") "batch" (list "jobs" "cronjobs")) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "nvca-webhook.configurationMetadata" (list . $v.webhook.validatingWebhookConfigurationAnnotations) }}
webhooks:
{{ include "nvca-webhook.entry" (merge (dict "name" "limits" "path" "/validate" "enabled" $v.nvcaRoutes.enabled) $workloads) }}
{{ include "nvca-webhook.entry" (merge (dict "name" "instance-type" "path" "/validate-instance-type-nodeaffinity" "enabled" $v.nvcaRoutes.validateInstanceType) $workloads) }}
{{ include "nvca-webhook.entry" (dict "root" . "name" "nvcfbackend" "path" "/validate-nvcfbackend" "failurePolicy" "Ignore"
  "enabled" $v.validation.enabled "resources" (dict "nvcf.nvidia.io" (list "nvcfbackends"))) }}
{{ include "nvca-webhook.entry" (dict "root" . "name" "openshift-proxy" "path" "/validate-proxy" "failurePolicy" "Ignore" "scope" "Cluster"
  "enabled" (eq $v.proxy.source "openshift") "resources" (dict "config.openshift.io" (list "proxies"))) }}
{{ include "nvca-webhook.guardValidation" . }}
