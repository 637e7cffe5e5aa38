//! Files that are read again whenever they may have changed.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use zeroize::Zeroizing;

const POLL: Duration = Duration::from_secs(10);
const POLL_WITHOUT_WATCH: Duration = Duration::from_secs(1);
/// As large as a Secret may be.
const MAX_SIZE: u64 = 1 << 20;

/// Calls `look` now and after each change, on a thread of its own.
pub fn follow(paths: Vec<PathBuf>, mut look: impl FnMut() + Send + 'static) {
    std::thread::spawn(move || {
        loop {
            // Made anew each time: a swapped link or a replaced folder ends a watch without notice.
            let (sender, events) = mpsc::channel();
            let watcher = watch(&paths, sender.clone());
            look();
            let longest = if watcher.is_ok() {
                POLL
            } else {
                POLL_WITHOUT_WATCH
            };
            if events.recv_timeout(longest).is_ok() {
                // A certificate and its key are usually written in one go.
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    });
}

fn watch(
    paths: &[PathBuf],
    sender: mpsc::Sender<notify::Result<notify::Event>>,
) -> notify::Result<RecommendedWatcher> {
    // The mask leaves out opens, so our own reads wake nobody.
    let mut watcher = RecommendedWatcher::new(
        sender,
        notify::Config::default().with_event_kinds(EventKindMask::CORE),
    )?;
    // The kubelet swaps a link in the folder; others write to where the link points.
    let places = paths
        .iter()
        .flat_map(|path| [std::path::absolute(path), path.canonicalize()])
        .flatten();
    for folder in places
        .filter_map(|path| path.parent().map(PathBuf::from))
        .collect::<BTreeSet<_>>()
    {
        watcher.watch(&folder, RecursiveMode::NonRecursive)?;
    }
    Ok(watcher)
}

pub fn read(path: &Path) -> std::io::Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(8192));
    std::fs::File::open(path)?
        .take(MAX_SIZE + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_SIZE {
        Err(std::io::Error::other("it is larger than 1 MiB"))
    } else {
        Ok(bytes)
    }
}
