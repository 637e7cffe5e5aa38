//! The agent's version, and how far our rules have been checked against it.

use std::fmt;
use std::str::FromStr;

use k8s_openapi::api::apps::v1::Deployment;

use super::{Installation, Launch, backends};
use crate::k8s::{Cluster, Read, Unread, readable};
use crate::policy::{AGENT, AGENT_NAMESPACE};
use crate::text::clip;

pub const FIRST_CHECKED: Version = Version(3, 1, 0);
/// The last agent whose own server was run beside ours.
const LAST_COMPARED: Version = Version(3, 2, 7);
/// The last agent whose changes were read and followed.
pub const LAST_CHECKED: Version = Version(3, 18, 10);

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

/// The version of the agent that an installation serves: its image's tag or, failing that, what the
/// NVCFBackend asks for.
pub async fn agent_version(cluster: &Cluster, installation: &Installation) -> Read<Version> {
    let launch = if installation.is_operators() {
        installation.launch.clone()
    } else {
        let deployment = cluster
            .within::<Deployment>(AGENT_NAMESPACE)
            .get(AGENT)
            .await;
        readable(deployment).map(|deployment| Launch::of(&deployment))
    };
    match launch.and_then(running_version) {
        Ok(version) => Ok(version),
        Err(cause) => requested_version(cluster).await.ok_or(cause),
    }
}

fn running_version(launch: Launch) -> Read<Version> {
    let image = launch.agent_image;
    let image = image.ok_or(Unread::unusable(
        "the Deployment nvca has no container named agent",
    ))?;
    let tag = tag_of(&image).ok_or(Unread::unusable("its image has no tag"))?;
    tag.parse().map_err(Unread::Unusable)
}

async fn requested_version(cluster: &Cluster) -> Option<Version> {
    let [backend] = &backends(cluster).await.ok()?[..] else {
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
}
