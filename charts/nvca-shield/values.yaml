# `rewrite` renames the events of a passing fault, and `refuse` drops them. `auto` rewrites on Kubernetes 1.36 and later.
mode: auto
prometheusRule:
  # An alert for when a webhook that fails closed does not answer. Needs the Prometheus operator's CRDs, and the API server's metrics.
  enabled: false
  # Labels that your Prometheus selects by.
  labels: {}
  # Defaults to the release's namespace.
  namespace: ""
  # Added to every alert, for routing. A `severity` here replaces the alert's own.
  alertLabels: {}
  # Where your people can read the runbook. Each alert's `runbook_url` is this and the alert's section.
  runbookUrl: docs/runbook.md

# Read only by a parent chart that has `condition: nvca-shield.enabled`.
enabled: true
global:
  # Like `commonLabels`, for all charts under one parent.
  commonLabels: {}
  # Like `commonAnnotations`, for all charts under one parent.
  commonAnnotations: {}
# Added to every object of the chart.
commonLabels: {}
# Added to every object of the chart.
commonAnnotations: {}
# How the names of the chart's objects begin. Defaults to the release's name.
fullnameOverride: ""
