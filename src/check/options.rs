//! The options that say how an input is judged. A chart's own file can give each of them too.

use std::path::PathBuf;

use crate::finding::Id;
use crate::installation::Overrides;
use crate::simulate::chart::ChartOptions;
use crate::text::namespace;

#[derive(Clone, clap::Args)]
pub struct CheckOptions {
    /// The agent's config file, or an NVCFBackend [default: with --live, the settings in force; else limits are enforced]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub overrides: Overrides,
    /// The namespace that every object goes into [default: sr-example; with --live, its own]
    #[arg(short, long, value_parser = namespace)]
    pub namespace: Option<String>,
    /// Who submits the objects [default: the function's service account]
    #[arg(long)]
    pub user: Option<String>,
    /// Do not add the labels that NVCA adds
    #[arg(long)]
    pub as_is: bool,
    /// Apply the tenant guard too, with every rule enforced
    #[arg(long)]
    pub guard: bool,
    /// Call /validate-instance-type-nodeaffinity too [default: if --live finds it registered]
    #[arg(long)]
    pub validate_instance_type: bool,
    /// Nodes, RuntimeClasses, Namespaces and metadata ConfigMaps, as YAML
    #[arg(long, value_name = "FILE")]
    pub cluster_state: Option<PathBuf>,
    /// Silence the warnings with this id; repeat it for more
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub ignore: Vec<Id>,
    #[command(flatten)]
    pub chart: ChartOptions,
}

impl CheckOptions {
    /// These on top of a file's. Lists are joined, and in each of them a later item beats an earlier one.
    pub fn over(self, file: Self) -> Self {
        let (own, files) = (self.chart, file.chart);
        // Helm takes its options for values kind by kind, so the order within a kind is not enough.
        let beaten = [&own.set, &own.set_string, &own.set_json]
            .map(|list| Vec::from_iter(list.iter().map(|pair| key_of(pair).to_owned())))
            .concat();
        let joined = |files: Vec<String>, own: Vec<String>| {
            let standing = files
                .into_iter()
                .filter(|pair| !beaten.iter().any(|key| key == key_of(pair)));
            standing.chain(own).collect()
        };
        Self {
            config: self.config.or(file.config),
            overrides: Overrides {
                feature_flags: [file.overrides.feature_flags, self.overrides.feature_flags]
                    .concat(),
                attributes: [file.overrides.attributes, self.overrides.attributes].concat(),
            },
            namespace: self.namespace.or(file.namespace),
            user: self.user.or(file.user),
            as_is: self.as_is || file.as_is,
            guard: self.guard || file.guard,
            validate_instance_type: self.validate_instance_type || file.validate_instance_type,
            cluster_state: self.cluster_state.or(file.cluster_state),
            ignore: [file.ignore, self.ignore].concat(),
            chart: ChartOptions {
                policy: own.policy.or(files.policy),
                allow_kind: [files.allow_kind, own.allow_kind].concat(),
                task: own.task || (files.task && own.service.is_none()),
                service: own.service.or(files.service.filter(|_| !own.task)),
                instance_type: own.instance_type.or(files.instance_type),
                instance_resources: own.instance_resources.or(files.instance_resources),
                values: [files.values, own.values].concat(),
                set: joined(files.set, own.set),
                set_string: joined(files.set_string, own.set_string),
                set_json: joined(files.set_json, own.set_json),
                from_values: if own.from_values.is_empty() {
                    files.from_values
                } else {
                    own.from_values
                },
                kube_version: own.kube_version.or(files.kube_version),
                no_chart: own.no_chart,
            },
        }
    }
}

/// Of one `KEY=VALUE`. Several in one text are taken as they are.
fn key_of(pair: &str) -> &str {
    match pair.split_once('=') {
        Some((key, value)) if !value.contains('=') => key,
        _ => pair,
    }
}
