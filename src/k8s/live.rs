//! A cluster for a command that is not asynchronous: each read waits for its answer.

use std::time::Duration;

use tokio::runtime::Runtime;

use super::{Cluster, in_time};

pub struct Live {
    runtime: Runtime,
    pub cluster: Cluster,
}

impl Live {
    pub fn connect(connect: impl FnOnce() -> anyhow::Result<Cluster>) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        // A client starts a task of its own.
        let cluster = runtime.block_on(async { connect() })?;
        Ok(Self { runtime, cluster })
    }

    /// Runs one call, within the time limit.
    pub fn read<T>(
        &self,
        call: impl AsyncFnOnce(&Cluster) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.run(in_time(call(&self.cluster)))
    }

    /// Its cluster, where each call may take this long.
    pub fn with_deadline(&self, deadline: Duration) -> Cluster {
        self.run(async { self.cluster.with_deadline(deadline) })
    }

    /// Waits, while the client's connections are still looked after.
    pub fn pause(&self, time: Duration) {
        self.run(async { tokio::time::sleep(time).await });
    }

    /// Runs work that has time limits of its own.
    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }
}
