{{- if eq (include "nvca-shield.mode" .) "rewrite" }}
{{- $kind := dict "root" . "kind" "MutatingAdmissionPolicy" "version" (include "nvca-shield.mutatingVersion" .) }}
{{- $signs := include "nvca-shield.signs" . | fromYaml }}
{{ include "nvca-shield.policy" (merge $signs.events $kind) }}
  reinvocationPolicy: Never
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{
            metadata: Object.metadata{annotations: {'nvca-webhook.io/original-reason': string(object.reason)}},
            reason: 'AdmissionUnavailable',
            message: object.message.replace('forbidden:', 'forbidden,')
          }
---
{{- /* A controller that repeats an event writes its message again. A combined event's may then tell of a real denial. */}}
{{- $repeats := dict "suffix" "-repeated-events" "operations" (list "UPDATE") "condition" "object.?reason.orValue('') == 'AdmissionUnavailable'" }}
{{ include "nvca-shield.policy" (merge $repeats $signs.events) }}
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.message.matches({{ include "nvca-shield.passing" . }})
          ? [JSONPatch{op: 'replace', path: '/message', value: object.message.replace('forbidden:', 'forbidden,')}]
          : [JSONPatch{op: 'replace', path: '/reason', value: object.metadata.annotations['nvca-webhook.io/original-reason']}]
---
{{ include "nvca-shield.policy" (merge $signs.replicaSets $kind) }}
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{
            op: 'remove',
            path: '/status/conditions/' + string(object.status.conditions.map(c, string(c.type)).indexOf('ReplicaFailure'))
          }]
---
{{ include "nvca-shield.policy" (merge $signs.deployments $kind) }}
  reinvocationPolicy: Never
  variables:
    - name: path
      expression: "'/status/conditions/' + string(object.status.conditions.map(c, string(c.type)).indexOf('Progressing'))"
    - name: stored
      expression: oldObject.?status.?conditions.orValue([]).filter(c, c.type == 'Progressing')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          size(variables.stored) == 0
          ? [JSONPatch{op: 'remove', path: variables.path}]
          : [JSONPatch{op: 'replace', path: variables.path, value: variables.stored[0]}]
{{- end }}
