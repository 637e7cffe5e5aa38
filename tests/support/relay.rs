//! A TCP relay on loopback. It stands in for a Service, and for a network that loses things.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use super::process::free_port;

pub struct Relay {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    backends: Mutex<Vec<u16>>,
    links: Mutex<Vec<Weak<Link>>>,
    accepted: AtomicUsize,
}

struct Link {
    backend: u16,
    ends: [TcpStream; 2],
    mute: AtomicBool,
}

impl Relay {
    pub fn to(backends: &[u16]) -> Self {
        let port = free_port();
        let shared = Arc::new(Shared {
            backends: Mutex::new(backends.into()),
            ..Default::default()
        });
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let alive = Arc::downgrade(&shared);
        std::thread::spawn(move || {
            while let (Ok((client, _)), Some(shared)) = (listener.accept(), alive.upgrade()) {
                shared.connect(client);
            }
        });
        Self { port, shared }
    }

    /// New connections go to these; open ones stay where they are.
    pub fn set_backends(&self, backends: Vec<u16>) {
        *self.shared.backends.lock().unwrap() = backends;
    }

    pub fn backends(&self) -> Vec<u16> {
        self.shared.backends.lock().unwrap().clone()
    }

    pub fn accepted(&self) -> usize {
        self.shared.accepted.load(SeqCst)
    }

    /// Ends the connections to one backend.
    pub fn sever(&self, backend: u16) {
        self.links()
            .iter()
            .filter(|link| link.backend == backend)
            .for_each(|link| link.close());
    }

    /// Open connections stay open, but what their backend sends is lost.
    pub fn mute(&self) {
        self.links()
            .iter()
            .for_each(|link| link.mute.store(true, SeqCst));
    }

    fn links(&self) -> Vec<Arc<Link>> {
        self.shared
            .links
            .lock()
            .unwrap()
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.links().iter().for_each(|link| link.close());
        self.shared = Arc::default();
        // Wakes the listener, which then finds that it is alone.
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl Shared {
    fn connect(&self, client: TcpStream) {
        let turn = self.accepted.fetch_add(1, SeqCst);
        let backends = self.backends.lock().unwrap().clone();
        let mut in_turn = backends
            .iter()
            .cycle()
            .skip(turn % backends.len().max(1))
            .take(backends.len());
        let Some((backend, server)) =
            in_turn.find_map(|port| Some((*port, TcpStream::connect(("127.0.0.1", *port)).ok()?)))
        else {
            return;
        };
        let link = Arc::new(Link {
            backend,
            ends: [client, server],
            mute: AtomicBool::new(false),
        });
        let mut links = self.links.lock().unwrap();
        links.retain(|link| link.strong_count() > 0);
        links.push(Arc::downgrade(&link));
        for from in [0, 1] {
            let link = link.clone();
            std::thread::spawn(move || link.pump(from));
        }
    }
}

impl Link {
    fn pump(&self, from: usize) {
        let mut source = &self.ends[from];
        let mut sink = &self.ends[1 - from];
        let mut buffer = [0; 16384];
        _ = sink.set_nodelay(true);
        while let Ok(count @ 1..) = source.read(&mut buffer) {
            if !(from == 1 && self.mute.load(SeqCst)) && sink.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        _ = sink.shutdown(Shutdown::Write);
    }

    fn close(&self) {
        self.ends
            .iter()
            .for_each(|end| _ = end.shutdown(Shutdown::Both));
    }
}
