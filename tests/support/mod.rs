//! What the end-to-end tests and the benchmarks share: a real control plane, and stand-ins for what it lacks.

pub mod chart;
pub mod cluster;
pub mod issuer;
pub mod load;
pub mod node;
pub mod objects;
pub mod pki;
pub mod previous;
pub mod process;
pub mod relay;
pub mod release;
pub mod server;
pub mod snapshot;
pub mod wire;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The binary under test: the one that was just built, unless `WEBHOOK_BINARY` names another.
pub fn binary() -> String {
    std::env::var("WEBHOOK_BINARY").unwrap_or(env!("CARGO_BIN_EXE_nvca-webhook").into())
}

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Polls until `look` gives `Ok`. The deadline only ends a test that would hang.
#[track_caller]
pub fn until<T, E: Debug>(what: &str, mut look: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + Duration::from_secs(150);
    loop {
        let began = Instant::now();
        match look() {
            Ok(found) => return found,
            Err(last) if Instant::now() > deadline => {
                panic!("gave up waiting for {what}: {last:?}")
            }
            // A look that runs a command is dear, and would take the cores from what it waits for.
            Err(_) => {
                std::thread::sleep((began.elapsed() * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
            }
        }
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    until(what, || holds().then_some(()).ok_or("it does not hold"));
}

/// Waits until `look` gives `wanted`, and shows what it gave instead.
#[track_caller]
pub fn settles<T: Debug + PartialEq<W>, W>(what: &str, wanted: W, mut look: impl FnMut() -> T) {
    until(what, || {
        Some(look())
            .filter(|seen| *seen != wanted)
            .map_or(Ok(()), Err)
    });
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, parts: &[&str]) {
    let text = text.as_ref();
    parts
        .iter()
        .for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

/// Runs a step over and over on a thread, until it is dropped.
pub struct Background(Arc<AtomicBool>, Option<std::thread::JoinHandle<()>>);

impl Background {
    pub fn every(pause: Duration, mut step: impl FnMut() + Send + 'static) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = std::thread::spawn(move || {
            while !stopped.load(SeqCst) {
                step();
                std::thread::sleep(pause);
            }
        });
        Self(stop, Some(thread))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
        let outcome = self.1.take().unwrap().join();
        assert!(
            outcome.is_ok() || std::thread::panicking(),
            "a background thread panicked"
        );
    }
}
