apiVersion: v2
name: nvca-shield
description: Keeps NVCA's agent from purging a function over a passing fault of a webhook. Independent of NVIDIA.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
