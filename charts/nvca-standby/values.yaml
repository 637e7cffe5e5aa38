# Whose answer the API server gets: `agent` (ours only when that server gives none) or `self`.
answer: agent
# How long to wait for the agent's server before giving our own answer.
fallbackAfter: 2s
failureRecord:
  # Keep why each instance failed in a ConfigMap, for `nvca-webhook explain`. It takes the rights to write that one ConfigMap, and to
  # read events, MiniServices, ICMSRequests and pods in all namespaces. The last three hold tenants' tokens.
  enabled: true

# Read only by a parent chart that has `condition: nvca-standby.enabled`.
enabled: true
global:
  # Beats `image.registry`.
  imageRegistry: ""
  # Like `commonLabels`, for all charts under one parent.
  commonLabels: {}
  # Like `commonAnnotations`, for all charts under one parent.
  commonAnnotations: {}
# Added to every object of the chart, and to the pods.
commonLabels: {}
# Added to every object of the chart, and to the pods.
commonAnnotations: {}

image:
  # Goes before the repository, in place of any host that it names.
  registry: ""
  # Where you pushed the image. It may end in a tag or a digest, in place of the two values below.
  repository: nvca-webhook
  # Defaults to the chart's appVersion.
  tag: ""
  # Beats the tag.
  digest: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
# For example `[{name: regcred}]`.
imagePullSecrets: []
# The name of the chart's objects. Defaults to the release's name.
fullnameOverride: ""

agent:
  # The standby's own: trace, debug, info, warn or error.
  logLevel: info
telemetry:
  # json or text.
  logFormat: json
server:
  # How long a stopping replica keeps serving while it leaves the Service. Its grace period is 25 s longer.
  shutdownDelay: 5s
tls:
  # A CA file (see `extraVolumes`). If set, the standbys' admission routes need a client certificate from it.
  clientCaFile: ""
  # If not empty, the client's common name or a DNS name must be one of these.
  clientNames: []
ports:
  # The pod's HTTPS port. The agent's is 8443, so the control plane can reach that.
  webhook: 8443
  # The pod's plain HTTP port for probes and metrics.
  probes: 8081

# Two keep admissions going while one restarts.
replicas: 2
# From docs/reference/performance.md: the request covers 5,000 namespaces, the limit a flood of the largest bodies.
resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 200Mi}}
# A webhook that fails closed should not be the first to be evicted.
priorityClassName: ""
# As in a pod spec.
nodeSelector: {}
# As in a pod spec. Unless they say otherwise, a replica on a lost node is replaced after 30 s.
tolerations: []
# As in a pod spec. Without a `podAntiAffinity`, replicas prefer other zones and nodes than each other's, then than the agent's.
affinity: {}
# As in a pod spec; a missing `labelSelector` is filled in. Empty spreads over nodes. Each key must be a label of every node.
topologySpreadConstraints: []
# The pod's. It names no UID, because the image has one and OpenShift picks its own.
securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
# The container's.
containerSecurityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
podDisruptionBudget:
  # Keep a node drain from stopping all replicas at once.
  enabled: true
  # A number or a percentage. Set this or `maxUnavailable`.
  minAvailable: ""
  # A number or a percentage; 1 if neither is set.
  maxUnavailable: ""
serviceAccount:
  # Turn it off to use an account of your own. The chart still binds its roles to it.
  create: true
  # Defaults to the name of the other objects. Required if `create` is off.
  name: ""
  # Added to the account.
  annotations: {}
  # Added to the account.
  labels: {}
# Added to the Service for metrics.
serviceAnnotations: {}
# Added to the Service for metrics.
serviceLabels: {}
# Added to the Deployment.
deploymentAnnotations: {}
# Added to the pods.
podLabels: {}
# Added to the pods.
podAnnotations: {}
# Added to the container.
extraEnv: []
# Added to the pod.
extraVolumes: []
# Added to the container.
extraVolumeMounts: []
networkPolicy:
  # Let only the peers below reach the webhook's port, on the standbys and on the agent's pod. Other ports stay open.
  enabled: false
  # The API servers, as NetworkPolicy peers (`ipBlock`). Required when enabled.
  webhookFrom: []
  # Who may scrape the agent's server, as NetworkPolicy peers. It has one port, so they can send it reviews too.
  metricsFrom: []
  # The port `webhook-https` of the agent's pod.
  agentPort: 8443
serviceMonitor:
  # Needs the Prometheus operator's CRDs.
  enabled: false
  # Labels that your Prometheus selects by.
  labels: {}
  # Defaults to the release's namespace.
  namespace: ""
  # Such as `30s`. Defaults to your Prometheus's.
  interval: ""
  # Such as `10s`. Defaults to your Prometheus's.
  scrapeTimeout: ""
  # Also scrape the server in the agent's pod, by a PodMonitor.
  agentServer: true
prometheusRule:
  # Needs the Prometheus operator's CRDs.
  enabled: false
  # Labels that your Prometheus selects by.
  labels: {}
  # Defaults to the release's namespace.
  namespace: ""
  # Added to every alert, for routing. A `severity` here replaces the alert's own.
  alertLabels: {}
  # Where your people can read the runbook. Each alert's `runbook_url` is this and the alert's section.
  runbookUrl: docs/runbook.md
dashboard:
  # A ConfigMap for Grafana's sidecar.
  enabled: false
  # Labels that the sidecar selects by.
  labels: {grafana_dashboard: "1"}
  # Defaults to the release's namespace.
  namespace: ""
