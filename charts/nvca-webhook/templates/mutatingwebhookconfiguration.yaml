{{- $enforced := dict "nvca.nvcf.nvidia.io/needs-enforce" "true" -}}
{{- $helm := include "nvca-webhook.functionNamespaces" (list . (list "miniservice") nil) -}}
{{- $both := include "nvca-webhook.functionNamespaces" (list . (list "miniservice" "pod_spec") nil) -}}
{{- $routesPolicy := .Values.nvcaRoutes.failurePolicy -}}
{{- $pods := dict "root" . "enabled" .Values.nvcaRoutes.enabled "failurePolicy" $routesPolicy "resources" (dict "core" (list "pods")) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "nvca-webhook.configurationMetadata" (list . .Values.webhook.mutatingWebhookConfigurationAnnotations) }}
webhooks:
{{- range $operation, $failurePolicy := dict "CREATE" $routesPolicy "UPDATE" "Ignore" }}
{{ include "nvca-webhook.entry" (merge (dict "name" (print "miniservice-" (lower $operation)) "path" "/mutate-miniservice" "namespaces" $helm "operations" (list $operation) "failurePolicy" $failurePolicy) $pods) }}
  matchConditions:
    - name: not-the-smb-server
      expression: object.metadata.?name.orValue("") != "nvcf-smb-server"
    - name: not-the-credential-job
      expression: >-
        !object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == "Job" && o.name == request.namespace + "-cred-init")
{{- end }}
{{ include "nvca-webhook.entry" (merge (dict "name" "node-affinity" "path" "/mutate-pod-nodeaffinity" "namespaces" $both) $pods) }}
{{ include "nvca-webhook.entry" (merge (dict "name" "enforcement-helm" "path" "/mutate-pod-enforcement" "namespaces" (include "nvca-webhook.functionNamespaces" (list . (list "miniservice") $enforced))) $pods) }}
{{ include "nvca-webhook.entry" (merge (dict "name" "enforcement-pod" "path" "/mutate-pod-enforcement" "namespaces" (include "nvca-webhook.functionNamespaces" (list . (list "pod_spec") nil))) $pods) }}
  objectSelector:
    matchLabels: {{ toJson $enforced }}
{{ include "nvca-webhook.entry" (dict "root" . "name" "persistent-storage" "path" "/mutate-helm-persistent-storage" "namespaces" $helm
  "enabled" (and .Values.nvcaRoutes.enabled .Values.nvcaRoutes.storageClassName) "failurePolicy" $routesPolicy
  "resources" (dict "core" (list "persistentvolumeclaims") "apps" (list "statefulsets"))) }}
{{ include "nvca-webhook.entry" (merge (dict "name" "defaults" "path" "/nvca-mutating-webhook" "namespaces" $both) $pods) }}
{{ include "nvca-webhook.entry" (dict "root" . "name" "proxy" "path" "/mutate-pod-proxy" "namespaces" (include "nvca-webhook.proxyNamespaces" .)
  "enabled" (ne .Values.proxy.source "none") "resources" $pods.resources
  "failurePolicy" .Values.proxy.failurePolicy "sideEffects" "NoneOnDryRun") }}
  reinvocationPolicy: IfNeeded
  {{- /* Only updates that the API server would refuse as they are, so no other depends on the server. */}}
  {{- $variables := "(POD.spec.containers + POD.spec.?initContainers.orValue([])).map(c, [c.?env.orValue([]), c.?envFrom.orValue([])])" }}
  matchConditions:
    - name: new-or-losing-its-proxy
      expression: >-
        request.operation == "CREATE" ||
        "nvca-webhook.io/proxy-injected" in oldObject.metadata.?labels.orValue({}) &&
        {{ replace "POD" "object" $variables }} !=
        {{ replace "POD" "oldObject" $variables }}
{{ include "nvca-webhook.guardMutation" . }}
