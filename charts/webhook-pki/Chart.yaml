apiVersion: v2
name: webhook-pki
description: One cert-manager CA for the admission webhooks of a cluster.
type: application
version: 0.2.0
