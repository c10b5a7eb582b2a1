//! Finds or builds each client's program, and keeps the JVM that Apache's client runs in.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::child::Child;
use crate::host;
use crate::plan::client::{Build, Client, Generator};
use crate::plan::workload::{Job, TIMEOUT};

const JARS: [&str; 6] = [
    "httpasyncclient",
    "httpclient",
    "httpcore",
    "httpcore-nio",
    "commons-logging",
    "commons-codec",
];

/// The binaries of one build of ringfetch.
pub struct Binaries {
    /// A build of this program, for the library's clients.
    pub peers: Option<PathBuf>,
    /// The command line, for the `load` clients.
    pub ringfetch: Option<PathBuf>,
}

pub struct Programs {
    directory: PathBuf,
    current: Binaries,
    other: Binaries,
    jvm: RefCell<Option<Rc<Child>>>,
}

impl Programs {
    pub fn new(directory: &Path, current: Binaries, other: Binaries) -> Programs {
        Programs { directory: directory.to_owned(), current, other, jvm: RefCell::default() }
    }

    /// The program that runs `client`, if it is installed. Only ringfetch has another build.
    pub fn find_program(&self, client: Client, build: Build) -> Option<PathBuf> {
        let binaries = match build {
            Build::Current => &self.current,
            Build::Other => client.is_ringfetch().then_some(&self.other)?,
        };
        match client.generator() {
            Some(Generator::Load) => binaries.ringfetch.clone(),
            Some(Generator::Wrk) => host::find_program("wrk"),
            Some(Generator::Oha) => host::find_program("oha"),
            Some(Generator::H2load) => host::find_program("h2load"),
            None if client == Client::Apache => {
                host::find_program("javac").filter(|_| jars().iter().all(|jar| jar.is_file()))
            }
            None => binaries.peers.clone(),
        }
    }

    /// Gives `job` to the JVM, which is started once so that it stays warm from row to row.
    pub fn apache(&self, job: &Job) -> Result<Rc<Child>> {
        let work = job.workload;
        let line = format!(
            "job {} {} {} {} {} {}",
            job.url(0, 0),
            work.in_flight,
            work.body,
            work.upload,
            TIMEOUT.as_millis(),
            job.root.display()
        );
        let jvm = match self.jvm.take() {
            Some(jvm) if jvm.tell(&line).is_ok() => jvm,
            _ => {
                let jvm = self.start_jvm()?;
                jvm.tell(&line)?;
                Rc::new(jvm)
            }
        };
        self.jvm.replace(Some(jvm.clone()));
        Ok(jvm)
    }

    fn start_jvm(&self) -> Result<Child> {
        let source = self.directory.join("Apache.java");
        fs::write(&source, include_str!("../clients/Apache.java"))?;
        let classes = std::env::join_paths(jars().iter().chain([&self.directory]))?;
        let mut javac = Command::new("javac");
        javac.arg("-J-XX:TieredStopAtLevel=1").arg("-cp").arg(&classes).arg(source);
        ensure!(javac.status()?.success(), "javac failed");
        Child::spawn(Command::new("java").arg("-cp").arg(&classes).args([
            "-Xms512m",
            "-Xmx512m",
            "-XX:+AlwaysPreTouch",
            "-XX:+UseSerialGC",
            "-Dorg.apache.commons.logging.Log=org.apache.commons.logging.impl.NoOpLog",
            "Apache",
        ]))
    }
}

/// Builds the `ringfetch` binary of the enclosing checkout.
pub fn build_ringfetch() -> Result<PathBuf> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "-p", "ringfetch-bench", "--target-dir", "target"]);
    ensure!(cargo.current_dir(&checkout).status()?.success(), "cannot build the ringfetch binary");
    Ok(checkout.join("target/release/ringfetch"))
}

/// Where Debian's libhttpasyncclient-java puts them.
fn jars() -> [PathBuf; 6] {
    JARS.map(|name| PathBuf::from(format!("/usr/share/java/{name}.jar")))
}
