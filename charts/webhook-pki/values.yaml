# Read only by a parent chart that has `condition: webhook-pki.enabled`.
enabled: true
global:
  # Like `commonLabels`, for all charts under one parent.
  commonLabels: {}
  # Like `commonAnnotations`, for all charts under one parent.
  commonAnnotations: {}
# Added to every object of the chart.
commonLabels: {}
# Added to every object of the chart.
commonAnnotations: {}
# Where cert-manager looks for the Secrets of ClusterIssuers: its --cluster-resource-namespace.
clusterResourceNamespace: cert-manager
# The cluster's DNS domain.
clusterDomain: cluster.local
# The ClusterIssuer that webhooks get their certificates from.
issuerName: compute-plane-ca-issuer
ca:
  # The name of the CA's Certificate and Secret.
  name: compute-plane-ca
  # The CA's life.
  duration: 87600h
  # It is renewed at least this long before its end, and in any case a year before, or at half of a life under two years.
  renewBefore: 720h
# Serving certificates for other webhooks, in namespaces that exist. Each may also set `duration` and `renewBefore`.
certificates:
  - enabled: false
    name: grove-webhook-cert
    namespace: grove-system
    secretName: grove-webhook-server-cert
    service: grove-operator
