{{- if ne .Values.proxy.source "none" }}
{{- /* A tenant may write ConfigMaps and Secrets, and these feed NVIDIA's containers too, which hold tokens. */}}
{{- $name := include "nvca-webhook.name" . }}
{{- $server := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "nvca-webhook.serviceAccountName" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "nvca-webhook.metadata" (list . "-proxy" false) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {{ include "nvca-webhook.proxyNamespaces" . }}
    objectSelector: {}
    resourceRules:
      {{- range $resource, $names := dict "configmaps" (list "nvca-proxy" "nvca-proxy-ca") "secrets" (list "nvca-proxy") }}
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [{{ $resource }}]
        resourceNames: {{ toJson $names }}
        scope: Namespaced
      {{- end }}
  validations:
    - reason: Forbidden
      message: only nvca-webhook may create this object or change its data; it carries the cluster's proxy settings
      expression: >-
        request.userInfo.username == {{ quote $server }} ||
        request.operation == "UPDATE" &&
        object.?data == oldObject.?data &&
        dyn(object).?binaryData == dyn(oldObject).?binaryData &&
        object.?immutable == oldObject.?immutable &&
        object.metadata.?labels[?"app.kubernetes.io/managed-by"] == oldObject.metadata.?labels[?"app.kubernetes.io/managed-by"] &&
        object.metadata.?annotations[?"nvca-webhook.io/proxy-settings"] == oldObject.metadata.?annotations[?"nvca-webhook.io/proxy-settings"]
    {{- /* The server reads only so many, and more could hide its own label from it. */}}
    - reason: Forbidden
      message: this object carries the cluster's proxy settings, and takes at most 64 labels and 64 annotations
      expression: >-
        request.userInfo.username == {{ quote $server }} ||
        size(object.metadata.?labels.orValue({})) <= 64 && size(object.metadata.?annotations.orValue({})) <= 64
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "nvca-webhook.metadata" (list . "-proxy" false) }}
spec:
  policyName: {{ $name }}-proxy
  validationActions: [Deny]
{{- end }}
