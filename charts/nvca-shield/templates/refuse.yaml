{{- if eq (include "nvca-shield.mode" .) "refuse" }}
{{- $kind := dict "root" . "kind" "ValidatingAdmissionPolicy" "version" "v1" }}
{{- range include "nvca-shield.signs" . | fromYaml }}
---
{{ include "nvca-shield.policy" (merge . $kind) }}
  validations:
    - expression: "false"
      message: nvca-shield keeps this passing fault of a webhook from NVCA's agent, which would purge the function
{{- end }}
{{- end }}
