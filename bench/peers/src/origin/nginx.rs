//! nginx as the origin: one process on its own core, which sleeps when it has no work.

use std::cell::Cell;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use tempfile::TempDir;

use super::Identity;
use super::script::USUAL_HEADERS;
use crate::harness::child::{Child, REPLY_TIMEOUT};
use crate::host;
use crate::loopback::ReservedPort;
use crate::plan::payload;
use crate::plan::workload::{Job, Workload};

const STATUS_SOCKET: &str = "status.sock";
/// A body up to this size is the text of a `return`, which needs no file system call.
const MAX_INLINE_BODY: usize = 1024;
/// Added to a pause, so that a client's process can start during it.
const CLIENT_START_TIME: Duration = Duration::from_millis(50);

pub struct Nginx {
    pub job: Job,
    process: Child,
    /// nginx counts the status requests too.
    status_request_count: Cell<u64>,
    directory: TempDir,
}

impl Nginx {
    pub fn find_program() -> Option<PathBuf> {
        host::find_program("nginx")
    }

    /// The process is killed when the value is dropped or the calling thread ends.
    pub fn start(workload: Workload, identity: &Identity, core: usize) -> Result<Nginx> {
        let (directory, port) = (TempDir::new()?, ReservedPort::new()?);
        write_configuration(directory.path(), &workload, port.number())?;
        let mut command = Command::new(Nginx::find_program().context("nginx is not installed")?);
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory.path());
        host::set_command_cores(&mut command, &[core])?;
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        let mut process = Child::spawn(&mut command)?;

        let started = Instant::now();
        while UnixStream::connect(directory.path().join(STATUS_SOCKET)).is_err() {
            ensure!(!process.has_exited()?, "nginx exited at startup");
            ensure!(started.elapsed() < REPLY_TIMEOUT, "nginx did not listen in {REPLY_TIMEOUT:?}");
            thread::sleep(Duration::from_millis(2));
        }
        let job = Job { workload, ports: vec![port.number()], root: identity.root.clone() };
        let nginx = Nginx { job, process, status_request_count: Cell::new(0), directory };
        // The first answer shows that every listener is open.
        nginx.count_requests()?;
        Ok(nginx)
    }

    pub fn move_to_core(&self, core: usize) -> Result<()> {
        host::pin_process(self.process.pid(), core)
    }

    pub fn set_idle_policy(&self) -> Result<()> {
        host::set_idle_policy(self.process.pid())
    }

    /// Stops the process for the first `duration` of `work`. The kernel still accepts connections.
    pub fn pause_during<T>(
        &self,
        duration: Duration,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let pid = self.process.pid();
        kill(pid, Signal::SIGSTOP)?;
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(CLIENT_START_TIME + duration);
                kill(pid, Signal::SIGCONT)
            });
            work()
        })
    }

    /// The requests that nginx has received from the client, by `stub_status`.
    pub fn count_requests(&self) -> Result<u64> {
        let status = self.fetch_status().context("cannot read nginx's stub_status")?;
        self.status_request_count.update(|count| count + 1);
        let total = parse_request_count(&status)
            .with_context(|| format!("no request count in nginx's stub_status: {status:?}"))?;
        Ok(total - self.status_request_count.get())
    }

    fn fetch_status(&self) -> io::Result<String> {
        let mut socket = UnixStream::connect(self.directory.path().join(STATUS_SOCKET))?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        socket.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        io::read_to_string(socket)
    }
}

fn parse_request_count(status: &str) -> Option<u64> {
    let (_, counters) = status.split_once("accepts handled requests")?;
    counters.split_whitespace().nth(2)?.parse().ok()
}

/// Writes `nginx.conf`, and a file for each large body.
fn write_configuration(directory: &Path, workload: &Workload, port: u16) -> Result<()> {
    let mut locations = String::new();
    for (index, size) in workload.sizes().into_iter().enumerate() {
        let body = payload::body(workload, size);
        if size <= MAX_INLINE_BODY {
            // The first body also answers the paths of templated requests.
            let path = if index == 0 { "/".to_owned() } else { format!("= /{index}") };
            locations += &format!("location {path} {{ return 200 '{}'; }}", str::from_utf8(&body)?);
        } else {
            fs::write(directory.join(index.to_string()), body)?;
            locations += &format!("location = /{index} {{ }}");
        }
    }
    let headers: String = USUAL_HEADERS
        .iter()
        .filter(|(name, _)| !matches!(*name, "date" | "server" | "content-type"))
        .map(|(name, value)| format!("add_header {name} {value};"))
        .collect();
    let configuration = include_str!("nginx.conf")
        .replace("@PORT@", &port.to_string())
        .replace("@PROTOCOL@", if workload.http2 { "http2" } else { "" })
        .replace("@HEADERS@", &headers)
        .replace("@LOCATIONS@", &locations)
        .replace("@STATUS_SOCKET@", &directory.join(STATUS_SOCKET).to_string_lossy());
    Ok(fs::write(directory.join("nginx.conf"), configuration)?)
}
