{{- range .Values.certificates }}
{{- if dig "enabled" true . }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ quote .name }}
  namespace: {{ quote .namespace }}
  labels:
    {{- include "webhook-pki.labels" $ | nindent 4 }}
spec:
  secretName: {{ quote .secretName }}
  duration: {{ .duration | default "8760h" }}
  renewBefore: {{ .renewBefore | default "360h" }}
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
