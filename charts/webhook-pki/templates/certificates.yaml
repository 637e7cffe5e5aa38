{{- $caRenewBefore := include "webhook-pki.caRenewBefore" . | atoi }}
{{- range .Values.certificates }}
{{- if dig "enabled" true . }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ quote .name }}
  namespace: {{ quote .namespace }}
  {{- include "webhook-pki.annotationsAndLabels" $ | nindent 2 }}
spec:
  secretName: {{ quote .secretName }}
  {{- $duration := .duration | default "8760h" }}
  {{- $renewBefore := .renewBefore | default "360h" }}
  {{- $life := include "webhook-pki.seconds" $duration | atoi }}
  {{- /* A renewal must fall between the CA's own and the old CA's end, to bring the new ca.crt. */}}
  {{- if ge (sub $life (include "webhook-pki.seconds" $renewBefore | atoi)) $caRenewBefore }}
  {{- $renewBefore = include "webhook-pki.duration" (sub $life (div $caRenewBefore 2)) }}
  {{- end }}
  duration: {{ $duration }}
  renewBefore: {{ $renewBefore }}
  usages: [server auth]
  dnsNames:
    - {{ .service }}.{{ .namespace }}.svc
    - {{ .service }}.{{ .namespace }}.svc.{{ $.Values.clusterDomain }}
  privateKey:
    rotationPolicy: Always
  issuerRef:
    name: {{ quote $.Values.issuerName }}
    kind: ClusterIssuer
    group: cert-manager.io
{{- end }}
{{- end }}
