# An NVCFBackend that runs this webhook in place of NVIDIA's, for `check` and `check --config`.
apiVersion: nvcf.nvidia.io/v1
kind: NVCFBackend
metadata:
  name: example
  # The API server refuses to create an object with such a prefix. With a second NVCFBackend the operator would not start.
  generateName: This-example-is-not-for-a-cluster
  namespace: nvca-operator
spec:
  version: 3.0.4
  clusterSource: helm-managed
  clusterConfig:
    cloudProvider: ON-PREM
    attributes: [KataRuntimeIsolation=true]
  icmsConfig:
    icmsServiceURL: https://icms.example.com
  featureGate:
    values: [EnforceHelmFunctionResourceLimits]
  # The operator rewrites the rest of the spec; only this survives.
  overrides:
    webhookConfig:
      imageConfig:
        repository: my-registry/nvca-webhook
        tag: 0.2.0
