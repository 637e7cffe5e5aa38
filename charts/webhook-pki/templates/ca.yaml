apiVersion: cert-manager.io/v1
kind: ClusterIssuer
metadata:
  name: {{ .Values.ca.name }}-bootstrap
  labels:
    {{- include "webhook-pki.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ quote .Values.ca.name }}
  namespace: {{ quote .Values.clusterResourceNamespace }}
  labels:
    {{- include "webhook-pki.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: {{ quote .Values.ca.name }}
  secretName: {{ quote .Values.ca.name }}
  duration: {{ .Values.ca.duration }}
  renewBefore: {{ .Values.ca.renewBefore }}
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
  labels:
    {{- include "webhook-pki.labels" . | nindent 4 }}
spec:
  ca:
    secretName: {{ quote .Values.ca.name }}
