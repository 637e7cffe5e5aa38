# `rewrite` renames the events of a passing fault, and `refuse` drops them. `auto` rewrites on Kubernetes 1.36 and later.
mode: auto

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
