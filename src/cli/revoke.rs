//! `revoke`: creates a request and shows its progress.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::api::rbac::v1::Role;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};

use super::options::duration;
use super::status::Target;
use crate::api::{CertificateRevocationRequest, INSTALLATION, RevocationSpec, SignerClass};
use crate::k8s::{Cluster, in_time, owner};
use crate::pki::revocation::is_done;
use crate::report::print;
use crate::text::printable;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 once requested (with --wait: once done), 1 if the time runs out, 2 on an error."
)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Show each step until the old CA is no longer trusted
    #[arg(long)]
    wait: bool,
    /// How long to wait; the revocation goes on regardless
    #[arg(long, default_value = "10m", value_parser = duration)]
    timeout: Duration,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let live = args.target.connection.open()?;
    live.run(async {
        let (api, name) = in_time(request(&args.target, &live.cluster)).await?;
        if !args.wait {
            return Ok(ExitCode::SUCCESS);
        }
        match tokio::time::timeout(args.timeout, follow(&api, &name)).await {
            Ok(outcome) => outcome.map(|()| ExitCode::SUCCESS),
            Err(_) => {
                print("Not done yet. It goes on; `nvca-webhook status` says what it waits for.\n")
                    .map(|()| ExitCode::FAILURE)
            }
        }
    })
}

async fn request(
    target: &Target,
    cluster: &Cluster,
) -> anyhow::Result<(Api<CertificateRevocationRequest>, String)> {
    let survey = target.survey(cluster).await;
    let mut sites = target.pick(&survey)?;
    sites.retain(|site| !site.is_operators());
    let site = match &sites[..] {
        [site] => site,
        [] => bail!(
            "this certificate is the NVCA operator's, and only the operator can replace its CA"
        ),
        _ => bail!("there are several installations; pick one with --name"),
    };
    // With an owner the request goes when the release does.
    let owner_references = owner(&cluster.within::<Role>(&site.namespace), &site.name)
        .await
        .ok()
        .map(|owner| vec![owner]);
    let mut request = CertificateRevocationRequest {
        metadata: ObjectMeta {
            generate_name: Some("revoke-".into()),
            labels: Some([(INSTALLATION.into(), site.name.clone())].into()),
            owner_references,
            ..Default::default()
        },
        spec: RevocationSpec {
            signer_class: SignerClass::ServingCa,
        },
        status: None,
    };
    let settings = site.settings.as_ref().ok();
    if let Some(installation) = settings.and_then(|settings| settings.config.installation.as_ref())
    {
        installation.common.put_on(&mut request.metadata);
    }

    let api = cluster.within(&site.namespace);
    let name = api
        .create(&PostParams::default(), &request)
        .await
        .context("cannot create the CertificateRevocationRequest")?
        .name_any();
    print(&format!(
        "Created the CertificateRevocationRequest {name} in {}.\n",
        site.namespace
    ))?;
    Ok((api, name))
}

async fn follow(api: &Api<CertificateRevocationRequest>, name: &str) -> anyhow::Result<()> {
    let mut shown = BTreeSet::new();
    loop {
        // The API server may be away for a while, as the revocation itself allows.
        if let Ok(found) = in_time(async { Ok(api.get_opt(name).await?) }).await {
            let status = found
                .context("the request was deleted")?
                .status
                .unwrap_or_default();
            let reached = status
                .conditions
                .iter()
                .take_while(|condition| condition.status == "True")
                .count()
                + 1;
            for condition in status.conditions.iter().take(reached) {
                let line = format!(
                    "{}={}: {}",
                    condition.type_, condition.status, condition.message
                );
                if shown.insert(line.clone()) {
                    print(&(printable(&line) + "\n"))?;
                }
            }
            if is_done(&status) {
                return Ok(());
            }
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}
