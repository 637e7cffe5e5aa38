//! Every finding that a command or the guard can make. Users rely on these names, so none changes.

use super::id::{Entry, Severity, catalogue};

catalogue! {
    Input "input" "The input of `check` and `scan`" {
        Unreadable Error "unreadable" "A file, a document or a stored object cannot be read";
        TooMany Error "too-many" "There are more findings or templates than are listed" "mend these, and check again";
        UnknownFinding Warning "unknown-id" "The annotation `nvca-webhook.io/ignore` names no finding";
        KubeVersion Warning "kube-version" "The chart does not render for Kubernetes 1.20, which NVIDIA's validator assumes, or renders otherwise for it" "make it render alike for 1.20, without kubeVersion in Chart.yaml; or pass --kube-version if your validator is told the cluster's";
        WrongNamespace Warning "namespace" "An object was checked in a namespace where no route applies" "name a function's namespace with --namespace";
    }
    Hooks "hooks" "A chart's hooks" {
        HooksLeftOut Note "left-out" "A chart's tests are never created";
        HookNeverRuns Warning "never-runs" "A hook is never created" "remove the annotation helm.sh/hook, or do its work in an init container";
    }
    Decoding "decoding" "Decoding a chart" {
        DocumentSize Error "size" "A document is over 1,049,600 bytes" "split it, or put large data in an image or a volume";
        DocumentCount Error "count" "The chart renders more than 301 documents, counting those with only comments" "render fewer objects";
        Dropped Warning "dropped" "A document has no `kind` or `apiVersion`, so NVIDIA drops it in silence";
        NotAnObject Error "not-an-object" "A document is not a Kubernetes object" "give it apiVersion and kind, as strings";
        List Error "list" "A document is a `List`" "make each item a document of its own";
        Unnamed Error "name" "An object has no name" "give the object a name";
        UnknownField Warning "unknown-field" "A field is unknown, so NVIDIA drops it in silence" "check its spelling and indentation";
        NewerField Warning "newer-field" "A field is newer than Kubernetes 1.33, so an older validator of NVIDIA's drops it in silence" "see that the chart works without it, or that the cluster's validator and Kubernetes both know it";
        WrongType Error "type" "A field has the wrong type";
    }
    Kinds "kinds" "A chart's kinds" {
        Kind Error "kind" "The kind is neither standard nor allowed by the cluster";
    }
    Rewrites "rewrites" "The Default policy's rewrites" {
        Removed Warning "removed" "The policy removes a field that picks a node, a priority or an account" "do without it: NVCA picks the node and the service account";
    }
    ObjectRules "object-rules" "The strict policy's object rules" {
        StrictWouldRefuse Warning "strict" "The chart's policy is not known, and a strict one would refuse it" "see each with --policy strict, or name the cluster's own policy";
        StrictServiceType Error "type" "A Service is not of type `ClusterIP`";
        StrictHostNetwork Error "hostNetwork" "A pod uses the host's network";
        StrictHostPid Error "hostPID" "A pod uses the host's processes";
        StrictHostIpc Error "hostIPC" "A pod uses the host's IPC";
        StrictAutomount Error "automountServiceAccountToken" "A pod asks for an API token";
        StrictVolumes Error "volumes" "A volume is no ConfigMap, Secret, claim, `emptyDir`, or projection of the first two";
        StrictImage Error "image" "A container has no image";
        StrictHostPort Error "hostPort" "A container has a host port";
        StrictCapabilities Error "capabilities" "A container does not drop `ALL`, or adds more than `NET_BIND_SERVICE`";
        StrictPrivileged Error "privileged" "A container is privileged";
        StrictEscalation Error "allowPrivilegeEscalation" "A container allows escalation";
        StrictProcMount Error "procMount" "A container unmasks `/proc`";
        StrictReadOnlyRoot Error "readOnlyRootFilesystem" "A container's root is writable";
        StrictRunAsUser Error "runAsUser" "A container runs as user 0";
        StrictRunAsNonRoot Error "runAsNonRoot" "Neither a container nor its pod sets `runAsNonRoot`";
        StrictSeccomp Error "seccompProfile" "A container has no seccomp profile, or an unconfined one";
        StrictAppArmor Error "appArmorProfile" "A container is unconfined by AppArmor";
        StrictSeLinux Error "seLinuxOptions" "A container picks an SELinux user, role or unusual type";
    }
    EntryService "entry-service" "The Service that a function is called on" {
        EntryName Error "name" "The chart has no Service of that name";
        EntryPort Error "port" "The Service lacks that port";
        EntrySelector Error "selector" "The Service selects no pod of the chart";
        EntryTarget Error "target" "No selected container declares the port's target";
    }
    Images "images" "Images" {
        ImageReference Error "reference" "An image is not a reference, such as `app:`" "write REGISTRY/PATH:TAG, and look for a value that is not set";
    }
    Agent "agent" "The agent's install" {
        NameTaken Warning "name-taken" "An object is skipped, because NVCA, Kubernetes or an earlier object has its name" "rename it";
        Escalation Error "escalation" "A Role or RoleBinding grants more than the agent's account has";
    }
    WorkloadConfig "workload-config" "The ConfigMap `nvcf-workload-config`" {
        InvalidWorkloadConfig Error "invalid" "The agent cannot read it";
        IgnoredWorkloadConfig Warning "ignored" "The agent ignores a key or a flag in it" "correct it, minding the letter case, or remove it";
    }
    Quotas "quotas" "A function's quotas" {
        MaxGpus Error "max-gpus" "The chart needs more GPUs than its instance has";
        MaxResources Error "max-resources" "The chart needs more CPU, memory or storage than its instance has, or a container lacks limits";
        MaxObjects Error "max-objects" "The chart has too many objects of one kind";
    }
    Webhook "webhook" "The webhook's routes" {
        Metadata Error "/mutate-miniservice" "The namespace has no usable metadata";
        NodeAffinity Error "/mutate-pod-nodeaffinity" "A pod cannot be kept to its nodes";
        Enforcement Error "/mutate-pod-enforcement" "A pod's GPUs cannot be given their enforced name";
        PersistentStorage Error "/mutate-helm-persistent-storage" "A claim cannot be given the internal storage class";
        Defaults Error "/nvca-mutating-webhook" "A pod's requests cannot be raised to its limits";
        Proxy Error "/mutate-pod-proxy" "A pod does not get all of the cluster's proxy settings";
        GuardMutation Error "/mutate-guard" "The guard cannot read a pod";
        Limits Error "/validate" "A container lacks a limit for cpu or memory, or has one that functions may not use" "give it resources: {limits: {cpu: \"1\", memory: 1Gi}}, with the amounts that it needs; only ephemeral-storage and nvidia.com/* may stand beside them";
        InstanceType Error "/validate-instance-type-nodeaffinity" "A workload does not select one instance type" "write nodeSelector: {nvca.nvcf.nvidia.io/instance-type: NAME}";
        Backend Error "/validate-nvcfbackend" "An NVCFBackend has a mistake";
        ProxySpec Error "/validate-proxy" "OpenShift's Proxy has a mistake";
        GuardValidation Error "/validate-guard" "The guard cannot read an object, or lacks a fact about its namespace";
        OtherRoute Error "other-route" "Any other route refuses an object";
        Changed Note "changed" "New settings would change a workload's pods";
        SeveralUtilsPods Note "pod-role" "A pod has the label `P/pod-role=utils`, by which newer agents may run several `utils` pods; it is treated as any other";
    }
    Guard "guard" "The guard" {
        ReservedName Error "reserved/name" "A Pod named `utils` or `nvcf-smb-server`. A ConfigMap named `nvcf-miniservice-metadata`, `nvcf-transport-trust-bundle` or `miniservice-revision-v…`" "pick another name, as this one is NVCA's";
        ReservedOwner Error "reserved/owner" "A Pod of the Job `<namespace>-cred-init`" "pick another name for the Job, as this one is NVCA's";
        ReservedKey Error "reserved/key:KEY" "The annotations `P/nvca-infra-object`, `P/enforcements` and `nvsnap.io/…`, and the labels `P/byoo-metrics-egress-target` and `P/pod-role`" "remove it, as only NVCA may set it";
        ReservedWrite Error "reserved/write" "A tenant user's update or deletion of a Pod or ConfigMap with such a name or with `P/nvca-infra-object`, unless it only removes finalizers" "leave this object alone, as it is NVCA's";
        ReservedAdopt Error "reserved/adopt" "Anyone else's update that gives such a Pod an owner, which is how a controller adopts it and then deletes it" "narrow the workload's selector, so that it matches only its own pods";
        IdentityLabel Error "identity/label:KEY" "A Pod whose identity label differs from its Namespace's" "leave it to NVCA, as it must equal the Namespace's label";
        HostNetwork Error "host/hostNetwork" "The host's network" "remove it, and reach the pod through a Service";
        HostPid Error "host/hostPID" "The host's processes" "remove it, or use shareProcessNamespace within one pod";
        HostIpc Error "host/hostIPC" "The host's IPC" "remove it, and make /dev/shm a memory emptyDir";
        Privileged Error "host/privileged" "A privileged container" "remove it";
        HostPort Error "host/hostPort" "A host port" "remove it, and reach the pod through a Service";
        HostPath Error "host/hostPath:PATH" "A `hostPath` volume" "use an emptyDir or a claim";
        GitRepo Error "host/gitRepo" "A `gitRepo` volume, for which the kubelet runs git as root" "clone into an emptyDir from an init container";
        Capability Error "host/capability:NAME" "An added capability beyond Pod Security's baseline, `IPC_LOCK` and `SYS_PTRACE`. An exception has it in upper case without `CAP_`" "do not add this capability";
        ProcMount Error "host/procMount" "An unmasked `/proc`, unless the pod has `hostUsers: false`" "remove it, or set hostUsers: false";
        Seccomp Error "host/seccomp" "An unconfined seccomp profile" "use the type RuntimeDefault or Localhost";
        AppArmor Error "host/appArmor" "An unconfined AppArmor profile" "use the runtime's default profile or a localhost one";
        SeLinux Error "host/seLinux" "An SELinux user, role or type that Pod Security's baseline forbids" "set no user or role, and no type but container_t";
        ExternalIps Error "host/externalIPs" "A Service with `externalIPs`" "remove them, or use the type LoadBalancer";
        RuntimeAnnotation Error "host/annotation:KEY" "An annotation that a container runtime acts on: one that begins with `io.katacontainers.`, `io.kubernetes.cri-o.`, `io.kubernetes.cri.`, `run.oci.`, `org.systemd.property.` or `dev.gvisor.`, or is at or under the domain `devices.gke.io`, `nri.io`, `noderesource.dev`, `crio.io` or `cri-o.io`" "remove it, and ask for devices and memory in resources.limits";
        NodeName Error "placement/nodeName" "A `nodeName`" "remove it, and let the scheduler pick the node";
        Priority Error "placement/priority" "A class named `system-…`, or a priority above `maxPriority`" "use a lower priority class, or none";
        Toleration Error "placement/toleration:KEY" "A toleration of every taint (the empty key), of `node-role.kubernetes.io/control-plane`, `node-role.kubernetes.io/master`, `node.kubernetes.io/unschedulable` or `CriticalAddonsOnly`, or of an identity label with another value than the Namespace's. Those that the agent is configured to add pass" "remove it, or name the key of a taint that is meant for this function";
        ZeroLimit Error "limits/zero" "Where NVCA enforces limits: a cpu or memory limit of zero" "set an amount, as zero means no limit";
        InvalidLimits Error "limits/invalid" "There, from a tenant user: what `/validate` refuses, whatever the object's labels and kind" "set cpu and memory limits, and none for resources that functions may not use";
        Automount Error "token/automount" "The API token of a Pod with `automountServiceAccountToken: false`. It is removed, and refused only if something puts it back" "the guard removes this token, so a function that calls the API needs an exception";
        Audience Error "token/audience:AUDIENCE" "Any other service account token in such a Pod" "remove this token, which a pod without API access may not have";
        TokenSecret Error "token/secret" "A Secret of type `kubernetes.io/service-account-token`" "use another type, as this one is filled with a lasting API token";
        BindingSubject Error "bindings/subject" "A RoleBinding for anyone but the namespace's own service accounts" "bind only service accounts of this namespace";
        DeviceVariable Error "gpu/env:NAME" "`NVIDIA_VISIBLE_DEVICES`, `NVIDIA_IMEX_CHANNELS`, `NVIDIA_MIG_CONFIG_DEVICES` or `NVIDIA_MIG_MONITOR_DEVICES`: in `env` unless it is `void`, `none` or empty, as a key of a ConfigMap or Secret, or begun by an `envFrom` prefix" "do not set this variable, and ask for GPUs in resources.limits";
        Cdi Error "gpu/cdi" "An annotation under `cdi.k8s.io/` or `….cdi.k8s.io/`" "remove it, and ask for devices in resources.limits";
        TokenRemoved Warning "token" "In `scan`: a workload's pods would lose their API token. It is a warning where the function binds a role of its own, and else a note";
        GpusHidden Note "gpu" "In `scan`: a workload's containers would see only the GPUs that they ask for";
        MoreItems Error "more" "An object has more than the 100 items that are listed";
    }
    ApiServer "api-server" "The API server's validation" {
        Required Error "required" "A required field is missing";
        Forbidden Error "forbidden" "A field is not allowed beside another";
        Unsupported Error "unsupported" "A value is outside its field's set";
        Range Error "range" "A number is outside its field's range";
        BadName Error "name" "A name or a key is badly formed";
        Duplicate Error "duplicate" "A name or a port is used twice";
        LabelType Error "type" "A label is not a string";
        ObjectSize Error "size" "An object's data or annotations are too large";
        NoImage Error "image" "A container has no image";
        NoVolume Error "volume" "A mount has no volume";
        SubPath Error "sub-path" "A path leaves its volume";
        Resources Error "resources" "A request or a limit is not valid";
        Probe Error "probe" "A probe or a hook is not valid";
        SecretContent Error "secret" "A Secret lacks what its type needs";
        RestartPolicy Error "restart-policy" "A Job's pods would always restart";
        Schedule Error "schedule" "A CronJob's schedule is badly formed";
        Selector Error "selector" "A selector is missing, or misses its template";
        VersionDependent Warning "version" "Some versions of Kubernetes from 1.34 on refuse it, and others do not";
        DryRun Error "dry-run" "With `--dry-run=server`: the API server refuses the object as invalid" "change the field as the API server's message says";
        ServersWarning Warning "warning" "With `--dry-run=server`: the API server warns of the object" "do as it says, or pass --ignore api-server/warning";
        NoServiceAccount Error "service-account" "A pod names a ServiceAccount that the chart lacks. It is a warning unless the policy is known to keep the name" "add it, or remove serviceAccountName";
        NoRuntimeClass Error "runtime-class" "Kata is on, and the cluster lacks its RuntimeClass" "have the cluster's administrator install Kata, or turn KataRuntimeIsolation off";
    }
    Instance "instance" "After the install" {
        JobTtl Error "job-ttl" "A function's Job is deleted once it ends, and a missing object fails the instance" "remove ttlSecondsAfterFinished";
        ForeignOwner Error "owner" "An object names an owner, so it is collected as garbage, which fails the instance" "remove ownerReferences";
        ResourceVersion Error "resource-version" "An object has a `resourceVersion`, and so cannot be created" "remove it";
        BarePriority Error "priority" "A pod has a `priority` and no class, and so cannot be created" "remove it";
        MissingRole Error "missing-role" "A RoleBinding names a Role that the chart lacks, so the install never ends" "add the Role, or remove the binding";
        Unschedulable Error "nodes" "A pod wants more GPUs than a node has, or the pods do not fit the instance's nodes" "give the pods numbers of GPUs that divide a node's, or pick another --instance-type";
        MissingReference Warning "missing-reference" "A pod needs a ConfigMap, Secret, key or claim that the chart does not make" "add it to the chart, not as a hook, or write optional: true";
        ClusterClass Warning "class" "A pod names a PriorityClass or RuntimeClass, or a claim a StorageClass, which a cluster may lack" "remove it, unless every cluster that you deploy to has that class";
        SlowStartup Warning "deadline" "A startup probe allows longer than the Deployment's `progressDeadlineSeconds`, after which the instance fails";
        SuspendedJob Warning "suspended" "A function's Job is suspended, so the function never counts as running" "remove suspend";
        JobUpdate Note "job-update" "An update that changes a Job's template never ends";
        RepeatedKey Warning "repeated-key" "A list has a key twice, so the install passes and no later change of values can" "remove one of the two";
        RandomName Error "random-name" "An object's name differs from one rendering to the next. The agent renders the chart again when its own pod is replaced, misses the object, and purges the function" "make the name from the values alone, without randAlpha, uuidv4 or now";
        RandomContent Warning "random-content" "A field differs from one rendering to the next, and so changes under running pods at each change of values" "take it from the values; lookup finds nothing, since NVIDIA renders without a cluster";
        ProbePort Error "probe-port" "A probe or a hook names a port that its container does not declare. It is a warning where the pod runs all the same" "declare a port of that name in the container, or write its number";
        TinyAmount Error "tiny-amount" "An amount of memory or storage is too small to be meant, such as `512m`, which is half a byte. It is an error for a limit on memory" "write Mi or Gi: m is a thousandth, and no unit means bytes";
        RootUser Warning "root" "A container runs as user 0 under `runAsNonRoot`, so the kubelet does not start it" "give it another runAsUser, or set runAsNonRoot: false";
        OtherSystem Error "os" "A pod is for Windows, so a Linux node refuses it" "remove os";
        Paused Error "paused" "A Deployment is paused, and so makes no pod" "remove paused";
        UnsafeSysctl Warning "sysctl" "A pod sets a sysctl that kubelets refuse by default" "remove it, unless every node that you deploy to allows it";
        NeedsCluster Warning "needs-cluster" "A pod waits for something that only some clusters have: a controller for its gate, a scheduler, a profile or an image on the node" "remove it, unless every cluster that you deploy to has that";
        Apart Warning "apart" "A workload's pods may not share a node, and there are more of them than the instance has nodes" "make the rule a preferred one, or lower the replicas";
        ServiceLink Warning "service-link" "Kubernetes makes a variable of a Service's name, and a container's program reads it as a setting" "rename the Service, or give the pod enableServiceLinks: false";
        ProxyOverride Warning "proxy-variables" "A container's `envFrom` turns the cluster's proxy off, or replaces its list of exceptions" "leave the key out when it is empty, and put further exceptions into a literal NO_PROXY in env, which is merged";
        NoGpu Warning "no-gpu" "The instance has GPUs, and no pod asks for one" "give a container resources.limits with nvidia.com/gpu";
    }
    Update "update" "A change of values, with `--from-values`" {
        Immutable Error "immutable" "The change touches a field that cannot change, so the update never ends" "keep the field as it was, or deploy a new version of the function";
        LeftBehind Warning "left-behind" "An object is no longer rendered. The agent does not delete it, so it runs on and counts against the quotas" "keep its name, or scale it to zero in place of leaving it out";
        NoRoom Error "room" "A quota has no room for the change. It is a warning if the rollout can make room by itself" "give Deployments strategy: {type: Recreate}, change less at once, or deploy a new version of the function";
    }
    Status "status" "`status`" {
        Trial Error "admission" "A pod that is created as a dry run gets no answer from the installation";
        NotTried Warning "not-tried" "No admission could be tried";
        OtherWebhookDown Error "other-webhook" "Another webhook fails closed, and gives no answer to the pod that is tried";
        Functions Warning "functions" "An instance is short of pods, is failing, or has lately failed";
        Purge Warning "purge" "The agent is about to purge an instance";
        Doomed Warning "next-pod" "The rules in force would refuse the next pod of a running function";
        Unadmitted Warning "skipped-admission" "A function's pod lacks what the webhook gives each pod";
        Serving Warning "serving" "The server in the agent's pod does not say whose it is";
        Rollout Warning "rollout" "A rollout is stuck";
        AgentReady Warning "agent" "The agent's pod is not ready, or the standbys cannot reach its server";
        TwoAgents Error "two-agents" "Two agents are at work on the same functions";
        TwoBackends Error "two-backends" "There is more than one NVCFBackend, so the operator does not run";
        Operator Warning "operator" "The NVCA operator is not running";
        DeadNode Warning "node" "The node of the agent or of a replica is not ready, or has fallen silent";
        OneNode Warning "one-node" "All ready replicas are on one node";
        Shield Warning "shield" "The shield is not installed, or does not act";
        GuardMode Note "guard" "The guard's mode, and the number of its exceptions";
        Configurations Error "configurations" "A webhook configuration is missing";
        RegisteredTwice Error "registered-twice" "Both the chart and the operator register NVCA's routes";
        Endpoints Error "endpoints" "The Service has no ready endpoint";
        Replicas Error "replicas" "The Deployment, the Service and the Leases disagree on the replicas, or one is cut off from the API server";
        Certificate Error "certificate" "The API server does not accept a served certificate, or one ends soon";
        Permissions Error "permissions" "The server may not run one of its watches";
        Condition Error "condition" "A condition of the AdmissionServer is false";
        Revocation Warning "revocation" "A revocation is unfinished";
        AgentVersion Warning "agent-version" "The rules were not checked against the agent's version";
        Routes Note "routes" "The routes that are registered";
        Settings Warning "settings" "A feature flag or an attribute is misspelt, or the settings cannot be read";
        Unfollowed Warning "unfollowed" "The agent uses a feature that this release lacks";
        SharedCluster Warning "shared-cluster" "It cannot be told whether function pods are kept to the nodes that are labelled for them";
        KataClass Error "runtime-class" "Kata is on, and its RuntimeClass does not exist";
        FunctionMetadata Error "metadata" "A function's metadata is missing or cannot be used. It is an error only if that holds for every function, of several accounts";
        OpenPort Warning "open-port" "Any pod may call the webhook's port, and get the credentials in another function's metadata";
        ProxySettings Warning "proxy" "A proxy setting is doubtful, or pods need a restart to get the present ones";
        Standby Warning "standby" "A standby is not ready, is outside the agent's namespace, or has seen a different answer";
    }
    Failure "failure" "Why an instance failed, in `explain`" {
        ByValidator Error "validator" "NVIDIA's chart validator refuses the chart" "mend the chart; `nvca-webhook check CHART` shows each fault with its line";
        ByInvalidObject Error "invalid-object" "The API server refuses an object of the chart as invalid" "mend the field that the message names; `nvca-webhook check --dry-run=server CHART` shows all such faults";
        ByGuard Error "guard" "The guard denies an object of the chart" "do as the denial says, or ask the administrator for an exception";
        ByNvcaRule Error "nvca-rule" "One of NVCA's rules denies an object" "do as the denial says; `nvca-webhook check --live CHART` shows it before an upload";
        ByOtherWebhook Error "other-webhook" "Another webhook or admission policy denies an object" "have that webhook allow the object, or ask the chart's author to do as it says";
        ByQuota Error "quota" "The function needs more than its quota allows" "lower the replicas or the limits, or pick a larger instance type; `nvca-webhook check --instance-type NAME CHART` counts them";
        ByPassingFault Error "passing-fault" "A webhook gave no answer when a pod was to be made";
        ByImage Error "image" "An image cannot be pulled" "correct the image's name and tag, or give the function credentials for its registry";
        ByNoNode Error "no-node" "No node can take a pod" "see that a node of the instance type has room, and that the chart's selectors, affinities and requests fit it";
        ByMissingObject Error "missing-object" "An object that the function needs does not exist" "add it to the chart, and see that nothing deletes it, as ttlSecondsAfterFinished does a Job";
        ByCrash Error "crash" "A container crashes, or cannot start" "read its log with `kubectl logs --previous`, and mend the image or its command";
        ByOutOfMemory Error "out-of-memory" "A container is killed for its use of memory" "raise its limit for memory, or have it use less";
        ByFailedJob Error "failed-job" "A Job has failed" "read its pods' logs, and mend what it runs";
        ByProbe Error "probe" "A container's probe does not pass" "see that the probe's port, path or command is right, and that it allows enough time";
        ByLatePod Error "late-pod" "A workload lacks a pod that would be admitted now" "wait, as its controller backs off for up to 17 minutes after an outage; any change of the workload's annotations ends that";
        ByUntried Error "not-tried" "A workload lacks a pod; not tried" "run `nvca-webhook explain ID` with the right to create pods, which it does as a dry run";
        ByDeadline Error "deadline" "The function did not become ready in time" "read its pods' logs, and raise progressDeadlineSeconds if it is only slow";
        ByOther Error "other" "The cause is none that is known; the agent's words are shown" "read the agent's words, and its log around that time";
    }
    Comparison "compare" "`compare`" {
        Different Error "different" "The agent's server and our rules answer a review differently, and no known difference explains it" "do not swap; --verbose shows both answers";
        NotCompared Warning "skipped" "A review is too large to compare, or got no answer";
        NotExercised Warning "not-exercised" "No stored object led to a review on a route";
    }
    Difference "difference" "Expected differences from NVIDIA's server" {
        NewerFields Note "newer-fields" "Fields newer than NVIDIA's server are kept, where it removes them";
        HarmlessUpdate Note "harmless-update" "An update that no rule cares about passes unchanged, where NVIDIA's server may deny it or leave the object stuck";
        RestoredTolerations Note "restored-tolerations" "A bare Pod that is applied again gets all its tolerations back, where NVIDIA's server leaves it stuck";
        SecondPass Note "second-pass" "A pod that has been through a route is left alone, where NVIDIA's server repeats NVLink claims and terms, and timed tolerations";
        SeveralGpuNames Note "several-gpu-names" "Several GPU names in one list become one with the largest amount, where NVIDIA's server renames one by chance";
        PodResources Note "pod-resources" "A pod's own requests rise with its containers', where NVIDIA's server makes an invalid pod";
        FreshFacts Note "fresh-facts" "A change of the metadata or the RuntimeClass counts at once, where NVIDIA's server goes on with what it had";
        NoRule Note "no-rule" "A request that a route has no rule for passes, where NVIDIA's server may answer with an error";
        ReadOnlyModelCache Note "read-only-model-cache" "The shared model cache is mounted read-only, as by newer agents, so a function that writes to it will fail to";
        CliqueInEveryTerm Note "clique-in-every-term" "The NVLink clique joins every affinity term, as with newer agents, so a pod no longer gets past its own affinity";
        NvlinkOptOut Note "nvlink-opt-out" "A function or a pod may opt out of NVLink, as with newer agents";
        ExemptModelCache Note "exempt-model-cache" "The namespace `nvca-modelcache-init` needs no metadata, as with newer agents";
    }
}
