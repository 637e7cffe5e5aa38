//! Child processes, which end with the test.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::{binary, until};

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let out = File::options().create(true).append(true).open(log).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(out.try_clone().unwrap())
            .stderr(out)
            .spawn();
        Self {
            child: child.unwrap_or_else(|error| {
                panic!(
                    "{:?}: {error}; tests/run installs the tools",
                    command.get_program()
                )
            }),
            log: log.into(),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into()
    }

    pub fn signal(&self, name: &str) {
        run("sh", ["-c", &format!("kill -{name} {}", self.id())], "").ok();
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn wait(&mut self) -> ExitStatus {
        until("the process to exit", || {
            self.exited().ok_or("it is running")
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() && self.log.to_string_lossy().contains("webhook") {
            let log = self.log();
            let tail: Vec<_> = log.lines().rev().take(25).collect();
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                tail.into_iter().rev().collect::<Vec<_>>().join("\n")
            );
        }
    }
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn failed(self) -> String {
        assert_ne!(self.code, 0, "it should have failed: {}", self.out);
        self.out + &self.err
    }
}

pub fn run(
    program: &str,
    args: impl IntoIterator<Item: AsRef<OsStr>>,
    input: impl AsRef<[u8]>,
) -> Output {
    finish(Command::new(program).args(args), input)
}

pub fn webhook(args: &[&str], input: impl AsRef<[u8]>) -> Output {
    run(&binary(), args, input)
}

pub fn finish(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    let child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = child.unwrap_or_else(|error| {
        panic!(
            "{:?}: {error}; tests/run installs the tools",
            command.get_program()
        )
    });
    let mut stdin = child.stdin.take().unwrap();
    let input = input.as_ref().to_vec();
    std::thread::spawn(move || stdin.write_all(&input));
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into();
    Output {
        code: output.status.code().unwrap_or(-1),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}

/// A port below the range that outgoing connections take theirs from, so that it stays free across a restart.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates = std::iter::repeat_with(|| {
        (11_000 + (std::process::id() % 10 * 2000 + NEXT.fetch_add(1, SeqCst)) % 20_000) as u16
    });
    candidates
        .take(20_000)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}
