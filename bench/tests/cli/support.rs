//! Running the binary and reading what it leaves.

use std::io::ErrorKind;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use ringfetch_bench::origin::{Options, Origin};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_ringfetch");
/// A command that runs this long is killed, so that a hang fails its test and not the whole suite.
const HUNG: Duration = Duration::from_secs(120);
const OUTCOMES: [&str; 7] =
    ["ok", "bad_status", "check_failed", "rejected", "timeout", "error", "unfinished"];

/// An empty directory for commands to run in.
pub(crate) struct TempDir(pub(crate) tempfile::TempDir);

impl TempDir {
    pub(crate) fn new() -> Self {
        Self(tempfile::TempDir::new().unwrap())
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), content).unwrap();
    }

    pub(crate) fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    pub(crate) fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    pub(crate) fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.bytes(name)).unwrap()
    }

    /// Any program, here, with its output captured and no proxy from the environment.
    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars_os()
            .filter(|(name, _)| name.to_string_lossy().to_lowercase().ends_with("_proxy"))
        {
            command.env_remove(name);
        }
        command
            .current_dir(self.0.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// The binary with the words of `line` as its arguments.
    pub(crate) fn ringfetch(&self, line: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(line.split_whitespace());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        run(&mut self.ringfetch(line))
    }

    pub(crate) fn start(&self, line: &str) -> Running {
        Running(Some(self.ringfetch(line).spawn().unwrap()))
    }
}

/// A process that a failing test does not leave behind.
pub(crate) struct Running(pub(crate) Option<Child>);

impl Running {
    pub(crate) fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        kill_process(Pid::from_child(self.child()), signal).unwrap();
    }

    pub(crate) fn finish(mut self) -> Ran {
        let child = self.0.take().unwrap();
        let (pid, (ended, end)) = (Pid::from_child(&child), mpsc::channel::<()>());
        std::thread::spawn(move || {
            if end.recv_timeout(HUNG) == Err(RecvTimeoutError::Timeout) {
                kill_process(pid, Signal::KILL).unwrap();
            }
        });
        let ran = Ran::from(child.wait_with_output().unwrap());
        drop(ended);
        assert!(ran.code.is_some(), "it hung or crashed: {ran:#?}");
        ran
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub(crate) fn succeeds(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub(crate) fn fails(self, code: i32, cause: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stderr.contains(cause),
            "expected {code} and {cause:?}: {self:#?}"
        );
        self
    }

    /// The JSON report on standard output, whose counts must add up.
    #[track_caller]
    pub(crate) fn report(self) -> Value {
        let report: Value = serde_json::from_str(&self.succeeds()).unwrap();
        assert_eq!(
            outcomes(&report).iter().map(|(_, count)| count).sum::<u64>(),
            number(&report, "/requests/scheduled")
        );
        report
    }
}

pub(crate) fn run(command: &mut Command) -> Ran {
    Running(Some(command.spawn().unwrap())).finish()
}

/// Runs a program from outside the project, or skips the test where it is not installed.
pub(crate) fn run_outside(command: &mut Command) -> Option<Ran> {
    match command.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            missing(&command.get_program().to_string_lossy())
        }
        child => Some(Running(Some(child.unwrap())).finish()),
    }
}

pub(crate) fn missing<T>(what: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none(), "{what} must be installed in CI");
    ringfetch_tests::report_skip(&format!("a test that needs {what}, which is not installed"));
    None
}

/// The report of `ringfetch load` with these arguments.
#[track_caller]
pub(crate) fn load(arguments: &str) -> Value {
    TempDir::new().run(&format!("load --json - {arguments}")).report()
}

pub(crate) fn origin() -> Origin {
    Origin::start(Options::default()).unwrap()
}

#[track_caller]
pub(crate) fn number(report: &Value, pointer: &str) -> u64 {
    report
        .pointer(pointer)
        .and_then(Value::as_u64)
        .unwrap_or_else(|| panic!("no {pointer} in {report:#}"))
}

#[track_caller]
pub(crate) fn get_float(report: &Value, pointer: &str) -> f64 {
    let value = report.pointer(pointer).and_then(Value::as_f64);
    value.unwrap_or_else(|| panic!("no {pointer} in {report:#}"))
}

/// The words after `label` in the row of a printed table that has that label.
#[track_caller]
pub(crate) fn find_row<'a>(shown: &'a str, label: &str) -> Vec<&'a str> {
    let row = shown.lines().find_map(|line| line.strip_prefix(&format!("  {label}  ")));
    row.unwrap_or_else(|| panic!("no row {label:?} in {shown}")).split_whitespace().collect()
}

/// The outcomes that some request had, with their counts.
pub(crate) fn outcomes(report: &Value) -> Vec<(&'static str, u64)> {
    let counts = OUTCOMES.map(|name| (name, number(report, &format!("/requests/{name}"))));
    counts.into_iter().filter(|&(_, count)| count > 0).collect()
}
