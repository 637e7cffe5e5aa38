# Roles for those who run `nvca-webhook status`, `explain` and `scan`. Bind them with ClusterRoleBindings.
#
# The first only reads, and reads no Secret. With it alone, `status` says that an admission was not tried.
# It is still for trusted staff: pods, MiniServices, ICMSRequests and ConfigMaps hold tenants' tokens.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nvca-webhook-reader
rules:
  - apiGroups: [""]
    resources: [configmaps, events, namespaces, nodes, persistentvolumeclaims, pods, pods/log, replicationcontrollers, services]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [get, list]
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
      - mutatingwebhookconfigurations
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
      - validatingwebhookconfigurations
    verbs: [get, list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get, list]
  - apiGroups: [nvca.nvcf.nvidia.io]
    resources: [icmsrequests, miniservices]
    verbs: [get, list, watch]
  - apiGroups: [nvcf.nvidia.io]
    resources: [nvcfbackends]
    verbs: [list]
  - apiGroups: [nvca-webhook.io]
    resources: [admissionservers, certificaterevocationrequests]
    verbs: [get, list]
---
# The second lets the commands try things: pods and events as dry runs, and the servers' own ports.
#
# WARNING: RBAC has no dry run. This role allows real pods in every namespace, and so all that a pod can reach.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nvca-webhook-trier
rules:
  - apiGroups: [""]
    resources: [events, pods]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get, create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
