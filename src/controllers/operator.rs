//! Warns when the NVCA routes are registered twice.
//!
//! An NVCA operator always registers its own, and a second pass with other flags would undo the
//! first.

use std::time::Duration;

use tracing::error;

use crate::controllers::certs::Configurations;
use crate::installation::OPERATOR_CONFIGURATION;
use crate::k8s::Signal;
use crate::replicas::Member;
use crate::telemetry::METRICS;
use crate::telemetry::logs::Once;

const TWICE: &str = "the NVCA routes are registered twice, by this chart and by the NVCA \
                     operator; set nvcaRoutes.enabled=false";

pub async fn warn_of_the_operator(member: Member) {
    let signal = Signal::default();
    let mut changes = signal.listen();
    let mut log = Once::default();
    let operators = Configurations::watch(&member.cluster, OPERATOR_CONFIGURATION, &signal);
    loop {
        let twice = operators
            .snapshot()
            .registrations
            .is_some_and(|found| !found.is_empty());
        METRICS.registered_twice.set(twice.into());
        if log.changed(twice.then_some(TWICE)).is_some() {
            error!(configuration = OPERATOR_CONFIGURATION, "{TWICE}");
            member.events.warning("RegisteredTwice", TWICE);
        }
        changes.wait(Duration::from_secs(60)).await;
    }
}
