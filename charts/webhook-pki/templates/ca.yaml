apiVersion: cert-manager.io/v1
kind: ClusterIssuer
metadata:
  name: {{ .Values.ca.name }}-bootstrap
  {{- include "webhook-pki.annotationsAndLabels" . | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ quote .Values.ca.name }}
  namespace: {{ quote .Values.clusterResourceNamespace }}
  {{- include "webhook-pki.annotationsAndLabels" . | nindent 2 }}
spec:
  isCA: true
  commonName: {{ quote .Values.ca.name }}
  secretName: {{ quote .Values.ca.name }}
  duration: {{ .Values.ca.duration }}
  renewBefore: {{ include "webhook-pki.duration" (include "webhook-pki.caRenewBefore" . | atoi) }}
  privateKey:
    algorithm: ECDSA
    size: 256
    {{- /* cert-manager does not reissue leaves when their CA is renewed; with the same key they still verify. */}}
    rotationPolicy: Never
  issuerRef:
    name: {{ .Values.ca.name }}-bootstrap
    kind: ClusterIssuer
    group: cert-manager.io
---
apiVersion: cert-manager.io/v1
kind: ClusterIssuer
metadata:
  name: {{ quote .Values.issuerName }}
  {{- include "webhook-pki.annotationsAndLabels" . | nindent 2 }}
spec:
  ca:
    secretName: {{ quote .Values.ca.name }}
