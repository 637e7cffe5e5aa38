# The cluster of `serve --dev`, and a model for --cluster-state: a shared GPU cluster with one Helm function.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels:
    nvidia.com/gpu.present: "true"
    nvidia.com/gpu.workload.config: vm-passthrough
    nvca.nvcf.nvidia.io/schedule: "true"
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: kata-qemu
handler: kata-qemu
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: kata-qemu-nvidia-gpu
handler: kata-qemu-nvidia-gpu
---
apiVersion: v1
kind: Namespace
metadata:
  name: sr-example
  labels:
    nvca.nvcf.nvidia.io/workload-instance-type: miniservice
    nvca.nvcf.nvidia.io/needs-enforce: "true"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nvcf-miniservice-metadata
  namespace: sr-example
data:
  metadata: |
    {
      "labels": {"FUNCTION_ID": "example-function", "function-version-id": "example-version", "nca-id": "example-account"},
      "podAnnotations": {"nvca.nvcf.nvidia.io/storage-sharedstorage-secrets-ro-pvc-name": "nvcf-secrets-data-ro"},
      "envVars": [
        {"name": "NVCF_FUNCTION_ID", "value": "example-function"},
        {"name": "NVCF_REGION", "value": "example-region"}
      ],
      "serviceAccountName": "miniservice-instance-permissions",
      "imagePullSecretNames": ["workload-regcred"],
      "nodeAffinityKey": "nvca.nvcf.nvidia.io/instance-type",
      "nodeAffinityValue": "H100_1x"
    }
