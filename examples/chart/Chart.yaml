apiVersion: v2
name: inference
description: A function that deploys under every policy. Try nvca-webhook check examples/chart
version: 1.0.0
