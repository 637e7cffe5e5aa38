//! The agent's log, which alone tells of a container function whose pod is denied.
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;

use crate::installation::{AGENT_PODS, ServerPod};
use crate::k8s::Cluster;
use crate::picture::SyncFailure;

/// It repeats the line that matters every 15 seconds.
const LINES: i64 = 5_000;

/// Why the agent last failed to act on each request, by its name.
pub async fn sync_failures(
    cluster: &Cluster,
    namespace: &str,
) -> kube::Result<BTreeMap<String, SyncFailure>> {
    let pods = ServerPod::list(cluster, namespace, AGENT_PODS).await?;
    let Some(pod) = pods.first() else {
        return Ok(BTreeMap::new());
    };

    let params = LogParams {
        container: Some("agent".into()),
        tail_lines: Some(LINES),
        ..LogParams::default()
    };
    let log = cluster
        .within::<Pod>(namespace)
        .logs(&pod.name, &params)
        .await?;
    Ok(log.lines().filter_map(read_line).collect())
}

fn read_line(line: &str) -> Option<(String, SyncFailure)> {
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
    Some((name.into(), SyncFailure { error, time }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_in_the_agents_log_cannot_name_another_request() {
        let line = concat!(
            r#"time="2026-01-01T00:00:00.5Z" level=error msg="Failed to sync ICMS request, requeuing" file="a.go:1" "#,
            r#"error="admission webhook \"a.example\" denied the request: \" name=sr-2" name=sr-1 namespace=nvcf-backend"#,
        );
        let (name, failure) = read_line(line).unwrap();
        assert_eq!(name, "sr-1");
        assert!(
            failure.error.starts_with("admission webhook \"a.example\"") && failure.time.is_some()
        );
        assert!(read_line(&line.replace("Failed to sync", "Synced")).is_none());
    }
}
