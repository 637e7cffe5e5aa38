//! A steady stream of pods through the API server, none of which may fail.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::cluster::Api;
use super::objects::{pod, tolerates_gpus};
use super::{Background, eventually};

pub struct Load {
    admitted: Arc<AtomicUsize>,
    /// When each began and ended, and why it failed.
    failures: Arc<Mutex<Vec<(Instant, Instant, String)>>>,
    kills: Arc<Mutex<Vec<Instant>>>,
    sender: Background,
}

impl Load {
    pub fn start(api: &Api, kills: Arc<Mutex<Vec<Instant>>>) -> Self {
        let admitted = Arc::new(AtomicUsize::new(0));
        let failures = Arc::new(Mutex::new(Vec::new()));
        let api = api.clone();
        let count = admitted.clone();
        let failed = failures.clone();
        let sender = Background::every(Duration::from_millis(25), move || {
            let began = Instant::now();
            let (answer, was_down) = api.noting_restarts(|| api.dry_run(&pod("functions/load")));
            let failure = match answer {
                Ok(pod) if tolerates_gpus(&pod) => {
                    count.fetch_add(1, SeqCst);
                    return;
                }
                Ok(_) => "the pod was not mutated".into(),
                // What an API server says of its own restart is not ours.
                Err(message) if was_down && !message.contains("webhook") => return,
                Err(message) => message,
            };
            failed
                .lock()
                .unwrap()
                .push((began, Instant::now(), failure));
        });
        let load = Self {
            admitted,
            failures,
            kills,
            sender,
        };
        load.go_on();
        load
    }

    /// Waits for some more admissions.
    pub fn go_on(&self) {
        let wanted = self.admitted.load(SeqCst) + 10;
        eventually("more admissions", || self.admitted.load(SeqCst) >= wanted);
    }

    /// Returns the count, and the failures other than a broken connection while its replica was killed.
    pub fn stop(self) -> (usize, Vec<String>) {
        self.go_on();
        drop(self.sender);
        let kills = self.kills.lock().unwrap();
        let is_excused = |(began, ended, message): &&(Instant, Instant, String)| {
            let is_near =
                |kill: &Instant| *began <= *kill + Duration::from_millis(200) && *kill <= *ended;
            !message.contains("x509") && !message.contains("denied") && kills.iter().any(is_near)
        };
        let failures = self.failures.lock().unwrap();
        (
            self.admitted.load(SeqCst),
            failures
                .iter()
                .filter(|failure| !is_excused(failure))
                .map(|(.., message)| message.clone())
                .collect(),
        )
    }

    #[track_caller]
    pub fn assert_no_failure(self) -> usize {
        let (admitted, failures) = self.stop();
        assert!(
            failures.is_empty(),
            "{} admissions failed beside {admitted} good ones, first: {}",
            failures.len(),
            failures[0]
        );
        admitted
    }
}
