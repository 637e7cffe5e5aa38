# The settings of `serve --dev`. docs/reference/configuration.md has every key.
agent:
  featureFlags: [EnforceHelmFunctionResourceLimits]
cluster:
  attributes: [KataRuntimeIsolation]
webhook:
  svcAddress: 127.0.0.1:8443
telemetry:
  logFormat: text
