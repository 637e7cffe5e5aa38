- id: nvca-check
  name: Check NVCF Helm charts
  description: Says whether each changed chart will run as an NVIDIA Cloud Function. Builds nvca-webhook, and needs helm.
  language: rust
  entry: nvca-webhook check --quiet --only-charts
  # A commit that only deletes a template names no file.
  always_run: true
  require_serial: true
- id: nvca-check-system
  name: Check NVCF Helm charts
  description: The same, with the nvca-webhook that is on PATH.
  language: system
  entry: nvca-webhook check --quiet --only-charts
  # A commit that only deletes a template names no file.
  always_run: true
  require_serial: true
