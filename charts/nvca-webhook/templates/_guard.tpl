{{/* The guard's values, without its exceptions. `helm upgrade --reuse-values` from a release without the guard has none. */}}
{{- define "nvca-webhook.guard" -}}
{{- $guard := deepCopy (omit (.Values.guard | default dict) "exceptions") -}}
{{- /* YAML reads an unquoted off as false. */ -}}
{{- $_ := set $guard "mode" ($guard.mode | default "off") -}}
{{- $_ := set $guard "agentNamespace" ($guard.agentNamespace | default "nvca-system") -}}
{{- if not (hasKey $guard "trustedUsers") -}}
{{- $_ := set $guard "trustedUsers" (list (printf "system:serviceaccount:%s:nvca" $guard.agentNamespace)) -}}
{{- end -}}
{{- $agentAppliesCharts := false -}}
{{- range splitList "," (join "," (.Values.agent).featureFlags) -}}
{{- if regexMatch "^[-+]?HelmRBACEnforcement$" (trim .) }}{{ $agentAppliesCharts = hasPrefix "-" (trim .) }}{{ end -}}
{{- end -}}
{{- if and $agentAppliesCharts (ne $guard.mode "off") -}}
{{- fail "guard.mode cannot be on with the feature flag -HelmRBACEnforcement: the agent then applies charts as itself, and the guard trusts it" -}}
{{- end -}}
{{- toJson $guard -}}
{{- end -}}

{{/*
Exceptions that are too many for the config's annotation, as a JSON map from a ConfigMap's name to its part of them.
A name holds the digest of its content, so that a pod never gets a part of another list.
*/}}
{{- define "nvca-webhook.exceptionParts" -}}
{{- $exceptions := (.Values.guard).exceptions | default list -}}
{{- $parts := dict -}}
{{- if gt (len (toJson $exceptions)) 65536 -}}
{{- range $position, $part := chunk 500 $exceptions -}}
{{- $text := toJson (dict "exceptions" $part) -}}
{{- $_ := set $parts (printf "%s-exceptions-%03d-%s" (include "nvca-webhook.name" $) $position (sha256sum $text | trunc 10)) $text -}}
{{- end -}}
{{- end -}}
{{- toJson $parts -}}
{{- end -}}

{{/* The section guard of the server's config. */}}
{{- define "nvca-webhook.guardConfig" -}}
{{- $guard := include "nvca-webhook.guard" . | fromJson -}}
{{- $files := list -}}
{{- range $name, $_ := include "nvca-webhook.exceptionParts" . | fromJson -}}
{{- $files = append $files (print "/etc/nvca-webhook-exceptions/" $name) -}}
{{- end -}}
{{- if $files -}}
{{- $_ := set $guard "exceptionFiles" $files -}}
{{- else if hasKey (.Values.guard | default dict) "exceptions" -}}
{{- $_ := set $guard "exceptions" .Values.guard.exceptions -}}
{{- end -}}
{{- toJson $guard -}}
{{- end -}}

{{/* The rules that are enforced, as a JSON list. */}}
{{- define "nvca-webhook.guardEnforced" -}}
{{- $guard := include "nvca-webhook.guard" . | fromJson -}}
{{- $enforced := list -}}
{{- if ne $guard.mode "off" -}}
{{- range list "reserved" "identity" "host" "placement" "limits" "token" "bindings" "gpu" -}}
{{- if eq (dig . $guard.mode ($guard.rules | default dict) | toString) "enforce" -}}
{{- $enforced = append $enforced . -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- toJson $enforced -}}
{{- end -}}

{{/* In CEL: the sender is a service account of the request's own namespace. */}}
{{- define "nvca-webhook.fromTenant" -}}
request.userInfo.username.startsWith("system:serviceaccount:" + request.namespace + ":")
{{- end -}}

{{/*
One entry of the guard, up to and including its first match condition. Takes a dict: root, name,
path, enabled, and rules, each a list of an API group, its operations and its resources.
*/}}
{{- define "nvca-webhook.guardEntry" -}}
{{- $guard := include "nvca-webhook.guard" .root | fromJson -}}
{{- $enforced := include "nvca-webhook.guardEnforced" .root | fromJsonArray -}}
{{- $selector := dict "matchExpressions" (list
  (dict "key" "nvca.nvcf.nvidia.io/workload-instance-type" "operator" "In" "values" (list "miniservice"))
  (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "nvca-modelcache-init"))) -}}
{{ include "nvca-webhook.entry" (dict "root" .root "name" .name "path" .path
  "namespaces" (include "nvca-webhook.namespaces" (list .root $selector))
  "failurePolicy" (empty $enforced | ternary "Ignore" "Fail")) }}
  {{- if and .enabled (ne $guard.mode "off") }}
  rules:
    {{- range .rules }}
    - apiGroups: [{{ index . 0 | quote }}]
      apiVersions: [v1]
      operations: {{ index . 1 | toJson }}
      resources: {{ index . 2 | toJson }}
      scope: Namespaced
    {{- end }}
  {{- end }}
  matchConditions:
    {{- /* NVCA's own objects never wait for the guard. */}}
    - name: not-a-trusted-user
      expression: {{ printf "!(request.userInfo.username in %s)" (toJson ($guard.trustedUsers | default list)) | quote }}
{{- end -}}

{{/* It comes last and may be called again, so that it sees the containers that others inject. */}}
{{- define "nvca-webhook.guardMutation" -}}
{{- $enforced := include "nvca-webhook.guardEnforced" . | fromJsonArray -}}
{{ include "nvca-webhook.guardEntry" (dict "root" . "name" "guard" "path" "/mutate-guard"
  "enabled" (or (has "token" $enforced) (has "gpu" $enforced))
  "rules" (list (list "" (list "CREATE" "UPDATE") (list "pods")))) }}
    - name: new-or-from-a-tenant
      expression: >-
        request.operation == "CREATE" || {{ include "nvca-webhook.fromTenant" . }}
  reinvocationPolicy: IfNeeded
{{- end -}}

{{- define "nvca-webhook.guardValidation" -}}
{{- $write := list "CREATE" "UPDATE" -}}
{{ include "nvca-webhook.guardEntry" (dict "root" . "name" "guard-workloads" "path" "/validate-guard" "enabled" true
  "rules" (list
    (list "" $write (list "pods"))
    (list "apps" $write (list "deployments" "replicasets" "statefulsets"))
    (list "batch" $write (list "jobs" "cronjobs")))) }}
    {{- /* Controllers can remove finalizers, and adopt a chart's pods, while the guard is down. */}}
    - name: not-a-controllers-bookkeeping
      expression: >-
        request.operation == "CREATE" || {{ include "nvca-webhook.fromTenant" . }}
        || object.spec != oldObject.spec
        || object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})
        || object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
        || request.resource.resource == "pods"
        && (oldObject.metadata.name in ["utils", "nvcf-smb-server"]
        || oldObject.metadata.?annotations[?"nvca.nvcf.nvidia.io/nvca-infra-object"].orValue("") != "")
        && object.metadata.?ownerReferences.orValue([]).exists(owner, !(owner in oldObject.metadata.?ownerReferences.orValue([])))
{{ include "nvca-webhook.guardEntry" (dict "root" . "name" "guard-tenants" "path" "/validate-guard" "enabled" true
  "rules" (list
    (list "" $write (list "configmaps" "secrets" "services"))
    (list "rbac.authorization.k8s.io" $write (list "rolebindings"))
    (list "" (list "UPDATE") (list "pods/status"))
    (list "" (list "DELETE") (list "pods" "configmaps")))) }}
    - name: from-a-tenant
      expression: >-
        {{ include "nvca-webhook.fromTenant" . }}
    - name: not-an-ordinary-secret
      expression: >-
        request.resource.resource != "secrets"
        || object.?type.orValue("") == "kubernetes.io/service-account-token"
        || ["NVIDIA_VISIBLE_DEVICES", "NVIDIA_IMEX_CHANNELS", "NVIDIA_MIG_CONFIG_DEVICES", "NVIDIA_MIG_MONITOR_DEVICES"]
        .exists(name, name in object.?data.orValue({}))
{{- end -}}
