# Only the field that swaps the image. The operator owns the rest of this object.
apiVersion: nvcf.nvidia.io/v1
kind: NVCFBackend
metadata:
  # kubectl -n nvca-operator get nvcfbackends
  name: example
  namespace: nvca-operator
  annotations:
    # Deleting the NVCFBackend would remove the agent and every function.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false,ServerSideApply=true
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  overrides:
    webhookConfig:
      imageConfig: {repository: my-registry/nvca-webhook, tag: 0.1.0}
