{{- /*
Renders nothing, so the output never depends on the cluster; it only refuses an unsafe upgrade.

A replica from before the guard answers its routes with 404, and a new entry has no caBundle until a
replica writes one. An entry that fails closed would refuse tenants' objects all that time.
*/ -}}
{{- if and .Release.IsUpgrade (include "nvca-webhook.guardEnforced" . | fromJsonArray) -}}
{{- $name := include "nvca-webhook.name" . -}}
{{- $running := list (lookup "apps/v1" "Deployment" .Release.Namespace $name) -}}
{{- range (lookup "apps/v1" "ReplicaSet" .Release.Namespace "").items -}}
{{- $owners := .metadata.ownerReferences | default list -}}
{{- if and (dig "status" "replicas" 0 .) $owners (eq (first $owners).name $name) -}}
{{- $running = append $running . -}}
{{- end -}}
{{- end -}}
{{- range compact $running -}}
{{- $config := dig "spec" "template" "metadata" "annotations" "nvca-webhook.io/config" "" . | fromYaml -}}
{{- if not (hasKey $config "guard") -}}
{{- fail "replicas from before the guard still run, and enforcing it now would fail admissions. Take two steps: upgrade with guard.mode off or warn and no rule enforced, wait for the rollout, then enforce" -}}
{{- end -}}
{{- end -}}
{{- end -}}
