//! Where the real scheduler puts each chart's replicas, on nodes that are only objects.

use std::collections::BTreeSet;

use serde_json::json;

use crate::standby::AGENT_LABELS;
use crate::support::cluster::Cluster;
use crate::support::node::node_of;
use crate::support::objects::*;
use crate::support::until;

/// The first node is idle, so that all else draws both replicas to it. The agent runs on the last.
fn nodes_of_replicas(
    cluster: &Cluster,
    chart: &str,
    group: &str,
    zones: &[Option<&str>],
) -> BTreeSet<String> {
    cluster.namespace(group);
    for (index, zone) in zones.iter().enumerate() {
        let name = format!("{group}-{index}");
        let labels = json!({"kubernetes.io/hostname": name, "group": group, "topology.kubernetes.io/zone": zone});
        let room = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
        let fields = json!({"metadata": {"labels": labels}, "status": {"allocatable": room}});
        cluster.create(&object("Node", &name, fields)).unwrap();
        cluster
            .patch("Node", &name, json!({"spec": {"taints": null}}))
            .unwrap();
        if index > 0 {
            let container = json!({"name": "c", "image": "c:1", "resources": {"requests": {"cpu": "8", "memory": "32Gi"}}});
            let labels = (index + 1 == zones.len()).then_some(&*AGENT_LABELS);
            let fields = json!({"metadata": {"labels": labels}, "spec": {"nodeName": name, "containers": [container]}});
            cluster
                .create(&object("Pod", &format!("{group}/busy-{index}"), fields))
                .unwrap();
        }
    }

    let values = format!("--set=nodeSelector.group={group}");
    cluster
        .run(
            &[
                "helm",
                "install",
                group,
                &format!("charts/{chart}"),
                "-n",
                group,
                &values,
            ],
            "",
        )
        .ok();
    until("two replicas with a node", || {
        let mut pods = cluster.list("Pod", group);
        pods.retain(|pod| pod["metadata"]["generateName"].is_string() && !node_of(pod).is_empty());
        let index_of = |pod| node_of(pod).rsplit('-').next().unwrap().to_owned();
        (pods.len() == 2)
            .then(|| pods.iter().map(index_of).collect())
            .ok_or(pods.len())
    })
}

#[test]
fn replicas_part_by_default_and_cross_zones_where_there_are_any() {
    let mut cluster = Cluster::start();
    cluster.run_controllers("deployment,replicaset");
    cluster.run_scheduler();
    for chart in ["nvca-webhook", "nvca-standby"] {
        let bare = nodes_of_replicas(&cluster, chart, &format!("{chart}-bare"), &[None, None]);
        assert_eq!(bare.len(), 2, "{chart}");

        let zones = ["a", "a", "b"].map(Some);
        let zoned = nodes_of_replicas(&cluster, chart, &format!("{chart}-zoned"), &zones);
        assert!(
            zoned.len() == 2 && zoned.contains("2"),
            "{chart}: {zoned:?}"
        );
    }
}
