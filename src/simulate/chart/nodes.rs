//! Whether a chart's pods can be placed on the instance's nodes, by their GPUs.

use std::collections::BTreeMap;

use super::instance::InstanceType;
use crate::finding::{Finding, Id, Subject};

pub struct Nodes {
    count: u64,
    gpus_each: u64,
    /// How many pods that keep running want each number of GPUs, and the first of them.
    pods: BTreeMap<u64, (u64, Subject)>,
    too_large: Vec<(Subject, Finding)>,
}

impl Nodes {
    pub fn new(instance: &InstanceType) -> Self {
        Self {
            count: instance.nodes.into(),
            gpus_each: instance.gpus_per_node.into(),
            pods: BTreeMap::new(),
            too_large: Vec::new(),
        }
    }

    /// A pod that ends makes room for others.
    pub fn add(&mut self, pod: &Subject, gpus: u64, copies: u64, ends: bool) {
        if copies == 0 || gpus == 0 {
            return;
        }
        if gpus > self.gpus_each {
            let message = format!(
                "a pod wants {gpus} GPUs, and a node of the instance has {}",
                self.gpus_each
            );
            self.too_large
                .push((pod.clone(), Id::Unschedulable.finding(message)));
        } else if !ends {
            let (count, _) = self.pods.entry(gpus).or_insert((0, pod.clone()));
            *count = count.saturating_add(copies);
        }
    }

    /// Packing is hard in general, so this refuses only where one of two bounds shows that it fails.
    pub fn finish(self) -> Vec<(Subject, Finding)> {
        let Self {
            count, gpus_each, ..
        } = self;
        for (&size, (_, pod)) in self.pods.iter().rev() {
            let sum = |weight: &dyn Fn(u64) -> u64| {
                let weights = self
                    .pods
                    .range(size..)
                    .map(|(gpus, (pods, _))| weight(*gpus).saturating_mul(*pods));
                weights.fold(0, u64::saturating_add)
            };
            // A node takes only so many pods of this size or more,
            let are_too_many = sum(&|gpus| gpus / size) > count * (gpus_each / size);
            // and what is left beside a large one is lost to them.
            let waste_too_much = sum(&|gpus| {
                if gpus + size > gpus_each {
                    gpus_each
                } else {
                    gpus
                }
            }) > count * gpus_each;
            if are_too_many || waste_too_much {
                let message = format!(
                    "the pods with {size} GPUs or more cannot all be placed on {count} nodes of {gpus_each}"
                );
                return [
                    self.too_large,
                    vec![(pod.clone(), Id::Unschedulable.finding(message))],
                ]
                .concat();
            }
        }
        self.too_large
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn can_be_packed(pods: &[u64], room: &mut [u64]) -> bool {
        let Some((pod, rest)) = pods.split_first() else {
            return true;
        };
        (0..room.len()).any(|node| {
            let mut left = room.to_vec();
            left[node].checked_sub(*pod).is_some_and(|free| {
                left[node] = free;
                can_be_packed(rest, &mut left)
            })
        })
    }

    #[test]
    fn it_never_refuses_pods_that_fit_and_misses_few_that_do_not() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut impossible, mut refused) = (0, 0);
        for _ in 0..3000 {
            let pods = Vec::from_iter((0..random.usize(2..7)).map(|_| random.u64(1..=8)));
            let mut nodes = Nodes::new(&"A.GPU.B_8x.x3".parse().unwrap());
            pods.iter()
                .for_each(|gpus| nodes.add(&Subject::default(), *gpus, 1, false));
            let (fits, is_refused) = (
                can_be_packed(&pods, &mut [8; 3]),
                !nodes.finish().is_empty(),
            );
            assert!(!(fits && is_refused), "{pods:?}");
            impossible += u32::from(!fits);
            refused += u32::from(is_refused);
        }
        assert!(
            refused > 500 && refused * 100 >= impossible * 98,
            "{refused} of {impossible}"
        );
    }
}
