//! Ctrl-C and SIGTERM, for a command that has something to put back before it ends.
//!
//! A signal is the whole process's, and so is this state.
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::signal::unix::{SignalKind, signal};

/// How many [`Deferral`]s there are.
static DEFERRALS: AtomicUsize = AtomicUsize::new(0);
static WAS_RAISED: AtomicBool = AtomicBool::new(false);

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// While it lives, a signal only makes [`check`] fail.
pub struct Deferral(());

/// From now on a signal ends the process with `status`, unless it is deferred.
pub fn listen(status: i32) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let (mut by_key, mut by_kill) = {
        let _inside = runtime.enter();
        (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        )
    };

    // A thread of its own hears a signal even while the command waits for its user's answer.
    std::thread::Builder::new().spawn(move || {
        loop {
            runtime.block_on(async {
                tokio::select! {
                    _ = by_key.recv() => {}
                    _ = by_kill.recv() => {}
                }
            });
            WAS_RAISED.store(true, SeqCst);
            if DEFERRALS.load(SeqCst) == 0 {
                std::process::exit(status);
            }
        }
    })?;
    Ok(())
}

pub fn defer() -> Deferral {
    DEFERRALS.fetch_add(1, SeqCst);
    Deferral(())
}

pub fn check() -> Result<(), Interrupted> {
    if WAS_RAISED.load(SeqCst) {
        Err(Interrupted)
    } else {
        Ok(())
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        DEFERRALS.fetch_sub(1, SeqCst);
    }
}
