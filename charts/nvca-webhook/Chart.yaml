apiVersion: v2
name: nvca-webhook
description: An admission webhook for NVIDIA Cluster Agent clusters, with TLS that manages itself. Independent of NVIDIA.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
