# Values for charts/webhook-pki: serving certificates for other webhooks. Their namespaces must exist.
certificates:
  - name: grove-webhook-cert
    namespace: grove-system
    secretName: grove-webhook-server-cert
    service: grove-operator
  # For Dynamo, name its operator's webhook Service and set `enabled: true`. See docs/reference/certificates.md.
  - enabled: false
    name: dynamo-webhook-cert
    namespace: dynamo-system
    secretName: webhook-server-cert
    service: dynamo-platform-dynamo-operator-webhook-service
