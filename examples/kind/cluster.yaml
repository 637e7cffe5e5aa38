# The quick start's cluster. With two workers, the webhook's two replicas get a node each.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    image: &image kindest/node:v1.34.0@sha256:7416a61b42b1662ca6ca89f02028ac133a309a2a30ba309614e8ec94d976dc5a
  - {role: worker, image: *image}
  - {role: worker, image: *image}
