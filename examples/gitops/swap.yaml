# Only the field that swaps the image. The operator owns the rest of this object.
apiVersion: nvcf.nvidia.io/v1
kind: NVCFBackend
metadata:
  # Yours: kubectl -n nvca-operator get nvcfbackends
  name: example
  # Keep this. The API server refuses to create an object with such a prefix, and ignores it in one that exists, so a wrong
  # name is an error. With a second NVCFBackend the operator would not start, and deleting either could remove every function.
  generateName: This-file-only-changes-an-existing-NVCFBackend
  namespace: nvca-operator
  annotations:
    # Deleting the NVCFBackend would remove the agent and every function.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false,ServerSideApply=true
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  overrides:
    webhookConfig:
      imageConfig: {repository: my-registry/nvca-webhook, tag: 0.2.0}
