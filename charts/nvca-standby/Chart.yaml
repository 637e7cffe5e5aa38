apiVersion: v2
name: nvca-standby
description: Keeps admissions going under the NVCA operator while the agent's pod is away. Independent of NVIDIA.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
