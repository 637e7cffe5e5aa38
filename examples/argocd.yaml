# The chart as an Argo CD Application. It renders no caBundle, so no ignoreDifferences is needed.
# Never sync it with Replace=true: that wipes the bundles, and admissions fail until the server has repaired them.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: nvca-webhook
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/nvca-webhook.git
    targetRevision: v0.2.0
    path: charts/nvca-webhook
    helm:
      releaseName: nvca-webhook
      valuesObject:
        image:
          repository: my-registry/nvca-webhook
  destination:
    server: https://kubernetes.default.svc
    namespace: nvca-webhook
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
