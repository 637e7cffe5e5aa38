//! What a trial pod takes from the agent's. Pure.
use k8s_openapi::api::core::v1::{Affinity, Container, Pod, PodSpec};
use kube::api::ObjectMeta;

use super::LABEL;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The image says its version. It is not trusted yet, so it gets no token and no volume.
    Identify,
    /// It serves as the container `webhook` of the agent's pod would, for a moment.
    Serve,
    /// The same, for as long as a comparison may take.
    Compare,
}

/// `None` if the agent's pod has no container `webhook`.
pub fn pod(agents: PodSpec, image: &str, purpose: Purpose) -> Option<Pod> {
    let mut container = agents
        .containers
        .into_iter()
        .find(|container| container.name == "webhook")?;
    container.image = Some(image.into());
    if purpose == Purpose::Identify {
        container = identifying(container);
    }
    let mounted = Vec::from_iter(
        container
            .volume_mounts
            .iter()
            .flatten()
            .map(|mount| mount.name.clone()),
    );
    let volumes = agents
        .volumes
        .into_iter()
        .flatten()
        .filter(|volume| mounted.contains(&volume.name));

    let spec = PodSpec {
        containers: vec![container],
        volumes: Some(volumes.collect()),
        automount_service_account_token: if purpose == Purpose::Identify {
            Some(false)
        } else {
            agents.automount_service_account_token
        },
        // The account may bring pull secrets of its own.
        service_account_name: agents.service_account_name,
        image_pull_secrets: agents.image_pull_secrets,
        security_context: agents.security_context,
        runtime_class_name: agents.runtime_class_name,
        node_selector: agents.node_selector,
        tolerations: agents.tolerations,
        // A rule about other pods could keep it from the very node that the agent is on.
        affinity: agents.affinity.map(|affinity| Affinity {
            node_affinity: affinity.node_affinity,
            ..Affinity::default()
        }),
        restart_policy: Some("Never".into()),
        active_deadline_seconds: Some(if purpose == Purpose::Compare {
            3 * 3600
        } else {
            600
        }),
        ..PodSpec::default()
    };

    // With none of the agent's labels, neither its Service nor its Deployment selects it.
    let metadata = ObjectMeta {
        generate_name: Some("nvca-webhook-trial-".into()),
        labels: Some([(LABEL.into(), "true".into())].into()),
        ..ObjectMeta::default()
    };
    Some(Pod {
        metadata,
        spec: Some(spec),
        status: None,
    })
}

/// It runs the program that the operator names, which is the first argument.
fn identifying(server: Container) -> Container {
    let program = server
        .args
        .into_iter()
        .flatten()
        .take(1)
        .filter(|first| !first.starts_with('-'));
    Container {
        args: Some(program.chain(["--version".into()]).collect()),
        name: server.name,
        image: server.image,
        image_pull_policy: server.image_pull_policy,
        command: server.command,
        ports: server.ports,
        resources: server.resources,
        security_context: server.security_context,
        ..Container::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn trial(purpose: Purpose) -> Value {
        let webhook = json!({
            "name": "webhook", "image": "nvca:3", "args": ["/usr/bin/webhook-server", "--config", "/c"],
            "env": [{"name": "KEY", "value": "hunter2"}], "volumeMounts": [{"name": "config", "mountPath": "/c"}],
        });
        let agents = json!({
            "containers": [{"name": "agent"}, webhook], "volumes": [{"name": "config"}, {"name": "api-key"}],
            "serviceAccountName": "nvca", "imagePullSecrets": [{"name": "pull"}], "nodeSelector": {"pool": "system"},
        });
        json!(pod(
            serde_json::from_value(agents).unwrap(),
            "ours:1",
            purpose
        ))
    }

    #[test]
    fn an_image_that_is_not_yet_known_gets_no_token_volume_or_variable() {
        let spec = &trial(Purpose::Identify)["spec"];
        let container = json!({"name": "webhook", "image": "ours:1", "args": ["/usr/bin/webhook-server", "--version"]});
        assert_eq!(spec["containers"], json!([container]));
        assert_eq!(
            (&spec["volumes"], &spec["automountServiceAccountToken"]),
            (&json!([]), &json!(false))
        );
        assert_eq!(
            (
                &spec["imagePullSecrets"][0]["name"],
                &spec["nodeSelector"]["pool"]
            ),
            (&json!("pull"), &json!("system"))
        );
    }

    #[test]
    fn a_server_gets_only_its_own_volumes_and_none_of_the_agents_labels() {
        let pod = trial(Purpose::Serve);
        assert_eq!(pod["spec"]["volumes"], json!([{"name": "config"}]));
        assert_eq!(pod["metadata"]["labels"], json!({LABEL: "true"}));
    }
}
