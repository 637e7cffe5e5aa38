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
  # How long before its end it is renewed.
  renewBefore: 720h
# Serving certificates for other webhooks, in namespaces that exist. Each may also set `duration` and `renewBefore`.
certificates:
  - enabled: false
    name: grove-webhook-cert
    namespace: grove-system
    secretName: grove-webhook-server-cert
    service: grove-operator
