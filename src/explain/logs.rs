//! The two logs that tell of failures: a standby's, and the agent's.

use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;

use crate::failure::{Evidence, Instance};
use crate::installation::{AGENT_PODS, STANDBY_LABEL, ServerPod};
use crate::instances::read_log_line;
use crate::k8s::Cluster;

const STANDBY_LINES: i64 = 20_000;
/// It repeats the line that matters every 15 seconds.
const AGENT_LINES: i64 = 5_000;

/// Each replica's record. `None` if there is no standby.
pub async fn recorded(cluster: &Cluster, namespace: &str) -> kube::Result<Option<Vec<Instance>>> {
    let pods = ServerPod::list(cluster, namespace, STANDBY_LABEL).await?;
    let mut instances = Vec::new();
    for pod in &pods {
        for previous in [true, false] {
            let params = LogParams {
                previous,
                tail_lines: Some(STANDBY_LINES),
                ..LogParams::default()
            };
            match cluster
                .within::<Pod>(namespace)
                .logs(&pod.name, &params)
                .await
            {
                Ok(log) => instances.extend(log.lines().filter_map(read_log_line)),
                // There has been no such run of the container.
                Err(kube::Error::Api(status)) if status.code == 400 => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok((!pods.is_empty()).then_some(instances))
}

/// Why the agent cannot act on requests, by their names, the latest first.
pub async fn sync_failures(
    cluster: &Cluster,
    namespace: &str,
) -> kube::Result<Vec<(String, Evidence)>> {
    let Some(pod) = ServerPod::list(cluster, namespace, AGENT_PODS)
        .await?
        .into_iter()
        .next()
    else {
        return Ok(Vec::new());
    };
    let params = LogParams {
        container: Some("agent".into()),
        tail_lines: Some(AGENT_LINES),
        ..LogParams::default()
    };
    let log = cluster
        .within::<Pod>(namespace)
        .logs(&pod.name, &params)
        .await?;
    Ok(log.lines().rev().filter_map(read_agents_line).collect())
}

fn read_agents_line(line: &str) -> Option<(String, Evidence)> {
    let (start, rest) = line.split_once(" msg=")?;
    let (_, rest) = rest
        .strip_prefix("\"Failed to sync ICMS request")?
        .split_once(" error=")?;
    // Go quotes ordinary text as JSON does.
    let mut quoted = serde_json::Deserializer::from_str(rest).into_iter::<String>();
    let error = quoted.next()?.ok()?;
    let name = rest
        .get(quoted.byte_offset()..)?
        .split(' ')
        .find_map(|field| field.strip_prefix("name="))?;
    let time = start.split('"').nth(1).and_then(|time| time.parse().ok());
    Some((
        name.into(),
        Evidence::new("the agent's log".into(), &error, time, true),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::Id;

    #[test]
    fn a_denial_in_the_agents_log_cannot_name_another_request() {
        let line = concat!(
            r#"time="2026-01-01T00:00:00.5Z" level=error msg="Failed to sync ICMS request, requeuing" file="a.go:1" "#,
            r#"error="admission webhook \"a.example\" denied the request: \" name=sr-2" name=sr-1 namespace=nvcf-backend"#,
        );
        let (name, evidence) = read_agents_line(line).unwrap();
        assert_eq!((&*name, evidence.cause()), ("sr-1", Id::ByOtherWebhook));
        assert!(evidence.time.is_some());
        assert_eq!(
            read_agents_line(&line.replace("Failed to sync", "Synced")),
            None
        );
    }
}
