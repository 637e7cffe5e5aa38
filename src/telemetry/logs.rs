//! One line an event, on standard error. Text from outside goes into string fields, which both formats escape.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::Telemetry;

pub fn start(settings: &Telemetry) {
    // Dependencies stay silent at every level: some of them log the bodies of API responses, Secrets included.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), settings.log_level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = if settings.json_logs {
        lines.json().flatten_event(true).boxed()
    } else {
        lines.boxed()
    };
    _ = tracing_subscriber::registry()
        .with(lines)
        .with(ours)
        .try_init();
}

/// Lets a line through once a second, for events that anyone who reaches the port can cause.
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn allows(&self) -> bool {
        let mut last = self.0.lock();
        let allowed = last.is_none_or(|last| last.elapsed() >= Duration::from_secs(1));
        if allowed {
            *last = Some(Instant::now());
        }
        allowed
    }
}

/// Remembers a state's last message, so that only a change is logged.
#[derive(Default)]
pub struct Once(Option<String>);

impl Once {
    pub fn changed<'a>(&mut self, message: Option<&'a str>) -> Option<&'a str> {
        let changed = self.0.as_deref() != message;
        if changed {
            self.0 = message.map(String::from);
        }
        message.filter(|_| changed)
    }
}
