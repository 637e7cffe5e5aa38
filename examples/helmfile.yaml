# cert-manager, then the shared CA, then the webhook: helmfile -f examples/helmfile.yaml sync
releases:
  - name: cert-manager
    namespace: cert-manager
    # Add cert-manager's repository under this name first, or put its OCI address here.
    chart: jetstack/cert-manager
    version: v1.21.1
    wait: true
    values:
      - crds: {enabled: true}
  - name: webhook-pki
    namespace: cert-manager
    chart: ../charts/webhook-pki
    needs: [cert-manager/cert-manager]
    disableValidationOnInstall: true
  - name: nvca-webhook
    namespace: nvca-webhook
    chart: ../charts/nvca-webhook
    needs: [cert-manager/webhook-pki]
    wait: true
    values:
      - image: {repository: my-registry/nvca-webhook}
        tls: {source: cert-manager}
