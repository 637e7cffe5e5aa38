# An NVCFBackend that runs this webhook in place of NVIDIA's. It also works as `check --config`.
apiVersion: nvcf.nvidia.io/v1
kind: NVCFBackend
metadata:
  name: example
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
        tag: 0.1.0
