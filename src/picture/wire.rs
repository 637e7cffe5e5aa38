//! What the lean types of several kinds share.
use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde::Deserialize;

use crate::failure::Identity;

/// Of any kind of object.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Time,
}

/// Go can write later dates than we can hold, and one of those must not end a list.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Time(Option<String>);

impl Time {
    pub fn get(&self) -> Option<Timestamp> {
        self.0.as_ref()?.parse().ok()
    }
}

pub fn identity(metadata: &ObjectMeta) -> Identity {
    Identity::read(
        metadata
            .labels
            .iter()
            .chain(&metadata.annotations)
            .flatten(),
    )
}

/// Makes a type that has `metadata` a kind of the API.
macro_rules! resource {
    ($type:ty, $scope:ident, $group:expr, $version:literal, $kind:literal, $plural:literal) => {
        impl kube::Resource for $type {
            type DynamicType = ();
            type Scope = kube::core::$scope;

            fn kind(_: &()) -> std::borrow::Cow<'_, str> {
                $kind.into()
            }

            fn group(_: &()) -> std::borrow::Cow<'_, str> {
                $group.into()
            }

            fn version(_: &()) -> std::borrow::Cow<'_, str> {
                $version.into()
            }

            fn plural(_: &()) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
pub(super) use resource;
