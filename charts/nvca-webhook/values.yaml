# Sections from `nvcaRoutes` to `telemetry` are spelled as in the server's config file.

# Read only by a parent chart that has `condition: nvca-webhook.enabled`.
enabled: true
global:
  # Beats `image.registry`.
  imageRegistry: ""
  # Like `commonLabels`, for all charts under one parent.
  commonLabels: {}
  # Like `commonAnnotations`, for all charts under one parent.
  commonAnnotations: {}
# Added to every object of the chart, to the pods, and to all that the server makes.
commonLabels: {}
# Added to every object of the chart, to the pods, and to all that the server makes.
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
# The name of the Service, the webhook configurations and most other objects. Defaults to the release's name.
fullnameOverride: ""

nvcaRoutes:
  # Serve NVCA's own routes. Leave it off beside an NVCA operator, which always registers its own.
  enabled: false
  # Fail or Ignore. With Ignore, pods start unchanged and unchecked while the webhook is down.
  failurePolicy: Fail
  # Function namespaces, by name, whose objects skip these routes.
  excludedNamespaces: []
  # Also refuse workloads that select no instance type.
  validateInstanceType: false
  # The storage class for internal persistent storage; empty turns that off.
  storageClassName: ""
  # The Kata RuntimeClass for pods with a GPU.
  kataGpuClass: kata-qemu-nvidia-gpu
  # The Kata RuntimeClass for other pods, if it exists.
  kataNonGpuClass: kata-qemu

agent:
  # trace, debug, info, warn or error.
  logLevel: info
  # NVCA feature flags: `Name`, `+Name` or `-Name`.
  featureFlags: []
  # Limits for NVCA's utils containers, on top of cpu 4 and memory 4Gi.
  utilsResources: {}

cluster:
  # NVCA cluster attributes, such as `KataRuntimeIsolation`.
  attributes: []

webhook:
  # Annotations for pods whose GPU metrics are scraped.
  dcgmAnnotations: {}
  # The Secret in the release's namespace, for `tls.source: secret`.
  tlsSecretName: ""
  # The chain, for `tls.source: files`. Mount it with `extraVolumes`.
  tlsCertFile: ""
  # The private key, for `tls.source: files`.
  tlsKeyFile: ""
  # Added to the MutatingWebhookConfiguration.
  mutatingWebhookConfigurationAnnotations: {}
  # Added to the ValidatingWebhookConfiguration.
  validatingWebhookConfigurationAnnotations: {}

tls:
  # managed, cert-manager, secret or files.
  source: managed
  # How long a CA must stand in every caBundle before it is used.
  settleTime: 30s
  # How long a silent replica is still waited for.
  replicaTimeout: 2m
  # 1.2 or 1.3.
  minVersion: "1.2"
  # A CA file (see `extraVolumes`). If set, admission routes need a client certificate from it.
  clientCaFile: ""
  # If not empty, the client's common name or a DNS name must be one of these.
  clientNames: []
  managed:
    # The life of each replica's certificate.
    leafLifetime: 168h
    # The life of each CA; more than six times the settle time.
    caLifetime: 8760h
  certManager:
    # The issuer's name. The default is that of the webhook-pki chart.
    issuerName: compute-plane-ca-issuer
    # The issuer's kind.
    issuerKind: ClusterIssuer
    # The issuer's API group.
    issuerGroup: cert-manager.io
    # Who adds the CA to the bundles: server or cainjector.
    injector: server
    # The certificate's common name. Empty means the Service's DNS name.
    commonName: ""
    # The rest of its subject, as in a Certificate: `organizations`, `countries` and so on.
    subject: {}
    # Its life.
    duration: 8760h
    # How long before its end it is renewed. Empty means 15 days, or a third of a shorter life.
    renewBefore: ""
    privateKey:
      # RSA, ECDSA or Ed25519. Empty leaves it to cert-manager, which picks RSA.
      algorithm: ""
      # In bits. 0 leaves it to cert-manager.
      size: 0

proxy:
  # none, static or openshift.
  source: none
  # For `static`: an http:// URL without credentials.
  httpProxy: ""
  # For `static`: an http:// or https:// URL without credentials.
  httpsProxy: ""
  # For `static`: more hosts to reach directly, as a list or one comma-separated string.
  noProxy: []
  # For `static`: a Secret in the release's namespace with `username` and `password`.
  credentialsSecret: ""
  # For `static`: a ConfigMap in the release's namespace with `ca-bundle.crt`.
  trustedCA: ""
  # The pod, Service and node ranges, as CIDRs. Without them, traffic between pods goes to the proxy.
  clusterNetworks: []
  # The namespaces that get the proxy. Empty picks NVCA's function namespaces.
  namespaceSelector: {}
  # Whether a pod's annotation `nvca-webhook.io/inject-proxy: "false"` is honoured. A namespace's always is.
  allowPodOptOut: true
  # Fail or Ignore: whether a pod may start without the proxy while the webhook is down.
  failurePolicy: Fail

guard:
  # off, warn or enforce. The guard keeps Helm functions from the host and from each other; see docs/reference/guard.md.
  mode: "off"
  # A mode for one rule, such as `gpu: warn`. Unused while the mode is off.
  rules: {}
  # Users who pass every rule: the agent, and whoever restores backups.
  trustedUsers: ["system:serviceaccount:nvca-system:nvca"]
  # The highest priority that a tenant's pod may have.
  maxPriority: 1000000000
  # What some functions may do all the same. `nvca-webhook scan --guard` prints what today's need.
  exceptions: []
  # Where the operator keeps the ConfigMap agent-config, which says whether limits are enforced.
  agentNamespace: nvca-system

validation:
  # Validate NVCFBackends. This webhook fails open.
  enabled: true
  # Also deny what only this version of the agent is known to fail on.
  strict: false
  # Users whose writes get warnings and never a denial.
  operatorUsers: ["system:serviceaccount:nvca-operator:nvca-operator"]

server:
  # How long a stopping replica keeps serving while it leaves the Service. Its grace period is 25 s longer.
  shutdownDelay: 5s
  # The age at which a connection is closed, so that replicas share the load.
  maxConnectionAge: 5m
  # Connections for each replica.
  maxConnections: 2048
  # Request bodies and answers held at once by each replica.
  maxBufferedMebibytes: 32

telemetry:
  # json or text.
  logFormat: json
  # An OTLP/HTTP collector, such as `http://collector:4318`. Empty turns traces off.
  otlpEndpoint: ""

# The cluster's DNS domain.
clusterDomain: cluster.local
# How long the API server waits for each webhook.
timeoutSeconds: 10
ports:
  # The Service's port.
  service: 443
  # The pod's HTTPS port. The control plane must reach it; private GKE clusters allow 10250.
  webhook: 8443
  # The pod's plain HTTP port for probes and metrics.
  probes: 8081
# For control planes that cannot reach pod addresses, as on EKS with Calico.
hostNetwork: false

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
# As in a pod spec. Without a `podAntiAffinity`, replicas prefer other zones and nodes than each other's.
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
# Added to the Service.
serviceAnnotations: {}
# Added to the Service.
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
  # Let only the peers below reach the pods.
  enabled: false
  # The API servers, as NetworkPolicy peers (`ipBlock`). Required when enabled.
  webhookFrom: []
  # Who may read metrics, as NetworkPolicy peers.
  metricsFrom: []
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
