# What NVIDIA's agent makes for a tenant's function: a namespace, and a ConfigMap that says what its pods get.
apiVersion: v1
kind: Namespace
metadata:
  name: sr-demo
  labels:
    nvca.nvcf.nvidia.io/workload-instance-type: miniservice
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nvcf-miniservice-metadata
  namespace: sr-demo
data:
  metadata: |
    {"envVars": [{"name": "REGION", "value": "west"}]}
