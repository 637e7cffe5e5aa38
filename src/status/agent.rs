//! The agent's version, and how far our rules have been checked against it.

use std::fmt;
use std::str::FromStr;

use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};

use super::report::Level;
use super::{Diagnosis, Installation, Read, readable};
use crate::k8s::Cluster;
use crate::policy::{AGENT, AGENT_NAMESPACE};
use crate::text::clip;

const FIRST_CHECKED: Version = Version(3, 1, 0);
/// The last agent whose own server was run beside ours.
const LAST_COMPARED: Version = Version(3, 2, 7);
/// The last agent whose changes were read and followed.
const LAST_CHECKED: Version = Version(3, 12, 4);

/// Major, minor and patch.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Version(u32, u32, u32);

/// What is known of our rules beside an agent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    /// 2.x and before, whose source is not public.
    Unsupported,
    /// 3.0, whose `/validate` checked nothing.
    NeverValidated,
    /// Its server's answers were compared with ours.
    Compared,
    /// Its changes were followed from the source alone.
    Followed,
    Newer,
}

impl Version {
    pub fn coverage(self) -> Coverage {
        match self {
            Self(..3, ..) => Coverage::Unsupported,
            _ if self.is_before_3_1() => Coverage::NeverValidated,
            _ if self <= LAST_COMPARED => Coverage::Compared,
            _ if self <= LAST_CHECKED => Coverage::Followed,
            _ => Coverage::Newer,
        }
    }

    pub fn is_before_3_1(self) -> bool {
        self < FIRST_CHECKED
    }
}

impl FromStr for Version {
    type Err = String;

    /// Takes a tag such as `3.2.7`, `v3.2.7` or `3.2.7-rc.1`.
    fn from_str(tag: &str) -> Result<Self, String> {
        let bare = tag.strip_prefix('v').unwrap_or(tag);
        let release = bare.split(['-', '+', '_', '@']).next().unwrap_or_default();
        let numbers: Result<Vec<u32>, _> = release.split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[major, minor, patch]) => Ok(Self(major, minor, patch)),
            _ => Err(format!("{:?} is not a version", clip(tag, 60))),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// The version of the agent in `namespace`: its image's tag or, failing that, what the NVCFBackend
/// asks for.
pub async fn agent_version(cluster: &Cluster, namespace: &str) -> Read<Version> {
    match running_version(cluster, namespace).await {
        Ok(version) => Ok(version),
        Err(cause) => requested_version(cluster).await.ok_or(cause),
    }
}

async fn running_version(cluster: &Cluster, namespace: &str) -> Read<Version> {
    let deployment: Deployment = readable(cluster.within(namespace).get(AGENT).await)?;
    let pod = deployment.spec.and_then(|spec| spec.template.spec);
    let mut containers = pod.into_iter().flat_map(|pod| pod.containers);
    let agent = containers.find(|container| container.name == "agent");
    let image = agent
        .and_then(|agent| agent.image)
        .ok_or("the Deployment nvca has no container named agent")?;
    tag_of(&image).ok_or("its image has no tag")?.parse()
}

async fn requested_version(cluster: &Cluster) -> Option<Version> {
    let kind = GroupVersionKind::gvk("nvcf.nvidia.io", "v1", "NVCFBackend");
    let api = Api::<DynamicObject>::all_with(cluster.client.clone(), &ApiResource::from_gvk(&kind));
    let backends = api.list(&ListParams::default().limit(2)).await.ok()?;
    let [backend] = &backends.items[..] else {
        return None;
    };
    backend.data["spec"]["version"].as_str()?.parse().ok()
}

/// A registry's port and a digest have colons too.
fn tag_of(image: &str) -> Option<&str> {
    let without_digest = image.split('@').next()?;
    let name = without_digest.rsplit('/').next()?;
    Some(name.split_once(':')?.1)
}

pub(super) async fn examine(
    installation: &Installation,
    cluster: &Cluster,
    diagnosis: &mut Diagnosis,
) {
    let namespace = if installation.is_operators() {
        &installation.namespace
    } else if installation.serves_nvca_routes() {
        AGENT_NAMESPACE
    } else {
        return;
    };
    match agent_version(cluster, namespace).await {
        Ok(version) => {
            let (level, remark) = judge(version);
            diagnosis.note(level, format!("the agent is {version}: {remark}"));
            diagnosis.agent_version = Some(version.to_string());
        }
        Err(cause) => diagnosis.warning(format!(
            "cannot tell the version of the agent in {namespace}: {cause}"
        )),
    }
}

fn judge(version: Version) -> (Level, String) {
    let outside = |advice| {
        let range = format!("{FIRST_CHECKED} to {LAST_CHECKED}");
        let remark = format!("nvca-webhook was checked only against {range}; {advice}");
        (Level::Warning, remark)
    };
    match version.coverage() {
        Coverage::Unsupported => outside("this agent is not supported, so upgrade it"),
        Coverage::NeverValidated => outside(
            "this agent's own server checks no limits, so ours may refuse charts that run today",
        ),
        Coverage::Compared => (
            Level::Ok,
            "nvca-webhook was checked against its server".into(),
        ),
        Coverage::Followed => (
            Level::Ok,
            "nvca-webhook was checked against its source, but not its running server".into(),
        ),
        Coverage::Newer => outside("its rules may have changed, so look for a newer release"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_comes_from_the_tag_alone() {
        for (image, version) in [
            ("nvca:3.2.7", Some(Version(3, 2, 7))),
            ("r.example:5000/nvca:v3.12.0-rc.1", Some(Version(3, 12, 0))),
            ("r.example/nvca:3.1.0@sha256:00", Some(Version(3, 1, 0))),
            ("r.example:5000/nvca@sha256:00", None),
            ("nvca:latest", None),
            ("nvca:3.2", None),
        ] {
            let found = tag_of(image).and_then(|tag| tag.parse().ok());
            assert_eq!(found, version, "{image}");
        }
    }

    #[test]
    fn only_versions_outside_the_checked_range_get_a_warning() {
        for (tag, coverage, level) in [
            ("2.52.0", Coverage::Unsupported, Level::Warning),
            ("3.0.9", Coverage::NeverValidated, Level::Warning),
            ("3.1.0", Coverage::Compared, Level::Ok),
            ("3.2.7", Coverage::Compared, Level::Ok),
            ("3.2.15", Coverage::Followed, Level::Ok),
            ("3.12.4", Coverage::Followed, Level::Ok),
            ("3.12.5", Coverage::Newer, Level::Warning),
            ("4.0.0", Coverage::Newer, Level::Warning),
        ] {
            let version: Version = tag.parse().unwrap();
            assert_eq!(version.coverage(), coverage, "{tag}");
            assert_eq!(judge(version).0, level, "{tag}");
        }
    }
}
