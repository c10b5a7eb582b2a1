//! A client's process, which ends with its handle.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;

use crate::host;
use crate::plan::client::Client;
use crate::plan::workload::Job;

/// How much longer than expected a client may take before it counts as hung.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Child {
    process: process::Child,
    lines: Receiver<String>,
}

impl Child {
    /// Starts one of the clients that are built into `program`, a build of this program, on `cores`.
    pub fn spawn_client(
        program: &Path,
        client: Client,
        job: &Job,
        cores: &[usize],
    ) -> Result<Child> {
        let mut command = Command::new(program);
        host::set_command_cores(&mut command, cores)?;
        command.arg("--child-job").arg(serde_json::to_string(&(client, job))?);
        // Capturing a backtrace would count as part of a refusal's time.
        Child::spawn(command.env("RUST_LIB_BACKTRACE", "0"))
    }

    pub fn spawn(command: &mut Command) -> Result<Child> {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = spawned.with_context(|| format!("{:?}", command.get_program()))?;
        let output = BufReader::new(process.stdout.take().context("no pipe")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Ok(Child { process, lines })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id() as i32)
    }

    pub fn has_exited(&mut self) -> Result<bool> {
        Ok(self.process.try_wait()?.is_some())
    }

    pub fn tell(&self, line: &str) -> Result<()> {
        let mut input = self.process.stdin.as_ref().context("no pipe")?;
        input.write_all(format!("{line}\n").as_bytes()).context("it has exited")
    }

    pub fn reply<T: DeserializeOwned>(&self, expected_after: Duration) -> Result<T> {
        let line = self.line(expected_after)?.context("it has exited")?;
        Ok(serde_json::from_str(&line)?)
    }

    /// Sends Ctrl-C, and returns all that the process printed.
    pub fn interrupt(mut self) -> Result<String> {
        ensure!(!self.has_exited()?, "it exited early");
        kill(self.pid(), Signal::SIGINT)?;
        self.collect_output()
    }

    /// Waits for the process to exit, and returns all that it printed.
    pub fn collect_output(self) -> Result<String> {
        let mut output = String::new();
        while let Some(line) = self.line(Duration::ZERO)? {
            output.extend([&line, "\n"]);
        }
        Ok(output)
    }

    fn line(&self, expected_after: Duration) -> Result<Option<String>> {
        match self.lines.recv_timeout(expected_after + REPLY_TIMEOUT) {
            Err(RecvTimeoutError::Timeout) => bail!("it did not answer"),
            received => Ok(received.ok()),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
