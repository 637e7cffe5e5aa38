//! The instance that a function is deployed on, as the command line describes it.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::object::Quantity;

/// What an instance has beside GPUs.
pub const RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

/// `PROVIDER.GPU.MODEL_Gx` has G GPUs, and `PROVIDER.GPU.MODEL_Gx.xN` has N such nodes.
#[derive(Clone)]
pub struct InstanceType {
    pub gpus_per_node: u32,
    pub nodes: u32,
}

impl FromStr for InstanceType {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (_, size) = name.trim().rsplit_once('_')?;
            let (per_node, nodes) = size.split_once(".x").unwrap_or((size, "1"));
            Some(Self {
                gpus_per_node: per_node.strip_suffix('x')?.parse().ok()?,
                nodes: nodes.parse().ok()?,
            })
        };
        read().filter(|read| read.gpus_per_node.checked_mul(read.nodes) > Some(0)).ok_or(
            "the name must say how many GPUs it has, like AWS.GPU.H100_2x or AWS.GPU.H100_8x.x2",
        )
    }
}

#[derive(Clone)]
pub struct InstanceResources(pub BTreeMap<&'static str, Quantity>);

impl FromStr for InstanceResources {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut amounts = BTreeMap::new();
        for entry in list.split(',') {
            let (name, amount) = entry.split_once('=').unwrap_or((entry, ""));
            let Some(name) = RESOURCES.into_iter().find(|known| *known == name.trim()) else {
                return Err(format!("the names are {}", RESOURCES.join(", ")));
            };
            let amount: Quantity = amount
                .parse()
                .map_err(|error| format!("{name} is {error}"))?;
            if amount <= Quantity::ZERO {
                return Err(format!("{name} must be more than zero"));
            }
            amounts.insert(name, amount);
        }
        Ok(Self(amounts))
    }
}
