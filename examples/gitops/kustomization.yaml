# The shield, the standby and the swap, for a cluster that runs NVIDIA's operator. It needs Helm 3, and server-side apply:
#   kubectl kustomize --enable-helm --load-restrictor LoadRestrictionsNone examples/gitops |
#     kubectl apply --server-side --force-conflicts -f -
# The operator writes the swap's field back empty after an undo, and only --force-conflicts takes it over again.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
helmGlobals:
  chartHome: ../../charts
helmCharts:
  - name: nvca-shield
    releaseName: nvca-shield
    valuesInline:
      # Rendering cannot ask the cluster for its version. From Kubernetes 1.36 on, use rewrite.
      mode: refuse
  - name: nvca-standby
    releaseName: nvca-standby
    namespace: nvca-system
    valuesInline:
      image: {repository: my-registry/nvca-webhook}
# Once `nvca-webhook compare` exits 0, put your NVCFBackend's name and your image into swap.yaml, and list it here.
resources: []
