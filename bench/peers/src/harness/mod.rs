//! Runs the rows: starts origins and clients, and interleaves their windows.

mod benchmark_client;
pub mod child;
mod load_generator;
pub mod meter;
pub mod programs;
pub mod results;
mod spinning_threads;

use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;

use self::benchmark_client::BenchmarkClient;
use self::child::Child;
use self::meter::Footprint;
use self::programs::{Binaries, Programs};
use self::results::{BrownoutRun, Entry, PhaseResult, Problem};
use crate::clients::brownout;
use crate::origin::{Identity, Nginx, SpinningOrigin};
use crate::plan::client::{Build, Client};
use crate::plan::row::Row;
use crate::plan::target::Metric;
use crate::plan::workload::{OriginKind, Pace};

/// From this many connections, an origin holds one client's at a time.
const CROWD: usize = 10_000;
const CROWD_ROUNDS: usize = 3;
/// In a crowd, a shorter window would give a caller only one request.
const CROWD_WINDOW: Duration = Duration::from_secs(1);
/// The rows with CPU contention have a low rate, and a p99 needs 1,000 samples.
const CPU_CONTENTION_WINDOW: Duration = Duration::from_secs(1);

pub struct Harness {
    programs: Programs,
    identity: Identity,
    client_core: usize,
    origin_core: usize,
    _directory: TempDir,
}

impl Harness {
    /// The calling thread must be pinned to `client_core`, which external programs inherit.
    pub fn new(
        client_core: usize,
        origin_core: usize,
        current: Binaries,
        other: Binaries,
    ) -> Result<Harness> {
        let directory = TempDir::new()?;
        let identity = Identity::generate(directory.path())?;
        let programs = Programs::new(directory.path(), current, other);
        Ok(Harness { programs, identity, client_core, origin_core, _directory: directory })
    }

    pub fn run_row(&self, row: &Row, rounds: usize, window: Duration) -> Vec<Entry> {
        let is_crowd = row.workload.pace == Pace::Fill || row.workload.in_flight >= CROWD;
        let rounds = if is_crowd { rounds.min(CROWD_ROUNDS) } else { rounds };
        let window = if is_crowd { window.max(CROWD_WINDOW) } else { window };
        let has_cpu_contention = row.workload.has_cpu_contention();
        let window = if has_cpu_contention { window.max(CPU_CONTENTION_WINDOW) } else { window };
        let mut seats: Vec<(Entry, Option<BenchmarkClient>)> =
            self.list_entries(row).into_iter().map(|entry| (entry, None)).collect();

        for _ in 0..rounds {
            for (entry, seated) in seats.iter_mut().filter(|(entry, _)| entry.problem.is_none()) {
                let start = || {
                    BenchmarkClient::start(
                        self,
                        entry.client,
                        entry.build,
                        row.workload_of(entry.client),
                    )
                };
                let measured = seated.take().map_or_else(start, Ok).and_then(|benchmark_client| {
                    let sample = benchmark_client.measure(window, false)?;
                    *seated = (!is_crowd).then_some(benchmark_client);
                    Ok(sample)
                });
                match measured {
                    Ok(sample) => entry.samples.push(sample),
                    Err(error) => entry.problem = Some(Problem::Failed(format!("{error:#}"))),
                }
            }
        }
        for (entry, benchmark_client) in &mut seats {
            let Some(benchmark_client) = benchmark_client else { continue };
            let syscalls =
                row.needs(Metric::Syscalls).then(|| benchmark_client.measure(window, true));
            let idle = row.needs(Metric::IdleCpu).then(|| benchmark_client.measure_idle());
            for probe in syscalls.into_iter().chain(idle) {
                match probe {
                    Ok(sample) => entry.samples.push(sample),
                    Err(error) => eprintln!("{}: a figure is left out: {error:#}", entry.client),
                }
            }
        }
        seats.into_iter().map(|(entry, _)| entry).collect()
    }

    pub fn run_brownout(&self, client: Client) -> Result<BrownoutRun> {
        let origin = SpinningOrigin::start(brownout::WORKLOAD, &self.identity, self.origin_core)?;
        let child = Child::spawn_client(
            &std::env::current_exe()?,
            client,
            &origin.job,
            &[self.client_core],
        )?;
        let follow = |phase: &brownout::Phase| {
            origin.set_first_route_delay(phase.delay);
            let outcomes = child.reply(Duration::from_secs(phase.seconds))?;
            Ok(PhaseResult { name: phase.name, outcomes, held: Footprint::take(child.pid())? })
        };
        let phases = origin.serve_during(|| {
            // The phases have their own lengths.
            child.tell("0")?;
            brownout::PHASES.iter().map(follow).collect::<Result<_>>()
        });
        drop(origin);
        Ok(BrownoutRun { client, phases: phases? })
    }

    /// An entry for each client, followed by one for its other build if that was given.
    fn list_entries(&self, row: &Row) -> Vec<Entry> {
        let lacks_origin =
            row.workload.origin == OriginKind::Nginx && Nginx::find_program().is_none();
        let mut entries = Vec::new();
        for &client in &row.clients {
            for build in [Build::Current, Build::Other] {
                let problem = match self.programs.find_program(client, build) {
                    None if build == Build::Other => continue,
                    _ if lacks_origin => Some(Problem::NginxNotInstalled),
                    None => Some(Problem::NotInstalled),
                    Some(_) => None,
                };
                entries.push(Entry { client, build, samples: Vec::new(), problem });
            }
        }
        entries
    }
}
