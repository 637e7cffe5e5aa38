name: Check an NVCF Helm chart
description: Says whether a chart will deploy as an NVIDIA Cloud Function, and annotates what stops it.
inputs:
  chart:
    description: The chart's folder or archive. Its dependencies must be in it.
    default: .
  values:
    description: Files of values, one a line.
  policy:
    description: The cluster's chart policy, which is unrestricted, default or strict.
  service:
    description: The Service and port that the function is called on, as NAME:PORT.
  instance-type:
    description: The instance type, such as AWS.GPU.H100_2x.
  options:
    description: Any other options of `nvca-webhook check`, separated by spaces or lines.
  sarif-file:
    description: Where to write a SARIF report too.
  binary:
    description: An nvca-webhook that is already installed. By default the action gets its own version.
runs:
  using: composite
  steps:
    - id: install
      if: inputs.binary == ''
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/install"'
      env:
        REPOSITORY: ${{ github.action_repository }}
        VERSION: ${{ github.action_ref }}
        GH_TOKEN: ${{ github.token }}
    # Inputs reach the script as variables, so that the shell never reads one as code.
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/action/run"'
      env:
        NVCA_WEBHOOK: ${{ inputs.binary || steps.install.outputs.binary }}
        CHART: ${{ inputs.chart }}
        VALUES: ${{ inputs.values }}
        POLICY: ${{ inputs.policy }}
        SERVICE: ${{ inputs.service }}
        INSTANCE_TYPE: ${{ inputs.instance-type }}
        OPTIONS: ${{ inputs.options }}
        SARIF_FILE: ${{ inputs.sarif-file }}
