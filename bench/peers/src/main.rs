//! Measures ringfetch beside other HTTP clients. The README gives the method.

mod arguments;
mod clients;
mod harness;
mod host;
mod http2;
mod loopback;
mod origin;
mod plan;
mod report;
mod resilience;
mod ring;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::arguments::{check_patterns, create_output_file, is_selected, parse_seconds};
use crate::harness::programs::Binaries;
use crate::harness::results::{Problem, Results, RowResult};
use crate::harness::{Harness, programs};
use crate::plan::client::{Client, Generator};
use crate::plan::row::Row;
use crate::plan::table;
use crate::report::{TargetResult, brownout};

/// Measures ringfetch beside other HTTP clients, and prints the results as Markdown
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// Run only these rows; `down*` is every row whose name starts so
    #[arg(long, value_name = "ROW,..", value_delimiter = ',')]
    only: Vec<String>,
    /// Run only these clients
    #[arg(long, value_name = "CLIENT,..", value_delimiter = ',')]
    clients: Vec<Client>,
    /// Windows measured for each client
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of a window
    #[arg(long, default_value = "0.25", value_parser = parse_seconds)]
    seconds: Duration,
    /// The core for every thread of a client [default: the last allowed]
    #[arg(long)]
    client_core: Option<usize>,
    /// The core for the origin [default: the first allowed]
    #[arg(long)]
    origin_core: Option<usize>,
    /// The binary for the `load` client [default: build this checkout's]
    #[arg(long, value_name = "FILE")]
    ringfetch: Option<PathBuf>,
    /// Another build of this program, whose ringfetch clients run beside this build's
    #[arg(long, value_name = "FILE")]
    other_peers: Option<PathBuf>,
    /// Another `ringfetch` binary, whose `load` runs beside that of --ringfetch
    #[arg(long, value_name = "FILE")]
    other_ringfetch: Option<PathBuf>,
    /// Draw CPU per request as a chart
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Write every window's figures
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// List the rows and their clients
    #[arg(long)]
    list: bool,
    #[arg(long, hide = true)]
    child_job: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    Resilience(resilience::Options),
}

fn main() -> ExitCode {
    let outcome = run(Options::parse()).inspect_err(|error| eprintln!("peers: {error:#}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(options: Options) -> Result<()> {
    if let Some(Command::Resilience(options)) = &options.command {
        return resilience::run(options);
    }
    if let Some(order) = &options.child_job {
        let (client, job) = serde_json::from_str(order)?;
        return clients::run(client, job);
    }
    let (rows, brownout_clients) = options.selection()?;
    if options.list {
        let lines = rows.iter().map(|row| (&*row.name, &*row.title, &row.clients));
        let lines = lines.chain([(brownout::NAME, brownout::TITLE, &brownout_clients)]);
        for (name, title, clients) in lines.filter(|(.., clients)| !clients.is_empty()) {
            let clients: Vec<String> = clients.iter().map(Client::to_string).collect();
            println!("{name:17} {title} [{}]", clients.join(","));
        }
        return Ok(());
    }
    for path in options.json.iter().chain(&options.svg) {
        create_output_file(path)?;
    }
    let results = measure(&options, rows, &brownout_clients)?;
    if let Some(path) = &options.json {
        fs::write(path, serde_json::to_string_pretty(&results)?)?;
    }
    if let Some(path) = &options.svg {
        report::chart::draw(&results, path)?;
    }
    let mut entries = results.rows.iter().flat_map(|row| &row.entries);
    let has_failed = entries.any(|entry| matches!(entry.problem, Some(Problem::Failed(_))))
        || results.brownout.len() < brownout_clients.len();
    ensure!(!has_failed, "a client failed");
    Ok(())
}

/// Runs the rows, printing each as it ends.
fn measure(options: &Options, rows: Vec<Row>, brownout_clients: &[Client]) -> Result<Results> {
    let (client_core, origin_core) = options.cores()?;
    let needs_binary = rows
        .iter()
        .flat_map(|row| &row.clients)
        .any(|client| client.generator() == Some(Generator::Load));
    let ringfetch = match &options.ringfetch {
        None if needs_binary => Some(programs::build_ringfetch()?),
        given => given.clone(),
    };
    host::raise_descriptor_limit()?;
    host::pin_thread(client_core)?;
    let current = Binaries { peers: Some(std::env::current_exe()?), ringfetch };
    let other =
        Binaries { peers: options.other_peers.clone(), ringfetch: options.other_ringfetch.clone() };
    let harness = Harness::new(client_core, origin_core, current, other)?;
    let setting = format!(
        "{}. Clients on core {client_core}, the origin on core {origin_core}. \
         Medians of {} interleaved windows of {:?}, with CPU's range.",
        host::describe()?,
        options.rounds,
        options.seconds,
    );
    println!("{setting}\n");

    let started = Instant::now();
    let mut results = Results { setting, rows: Vec::new(), brownout: Vec::new() };
    let mut target_results = Vec::new();
    for row in rows {
        let entries = harness.run_row(&row, options.rounds.into(), options.seconds);
        let Row { name, title, workload, targets, .. } = row;
        let result = RowResult { name, title, workload, entries };
        let judged: Vec<_> =
            targets.iter().map(|target| TargetResult::of(target, &result)).collect();
        print!("{}{}", report::row(&result), report::compare_builds(&result));
        print!("{}", report::format_results(&judged));
        target_results.extend(judged);
        results.rows.push(result);
    }
    for &client in brownout_clients {
        match harness.run_brownout(client) {
            Ok(run) => results.brownout.push(run),
            Err(error) => println!("{client} failed in the brown-out: {error:#}\n"),
        }
    }
    if !results.brownout.is_empty() {
        let ours = results.brownout.iter().filter(|run| run.client.is_ringfetch());
        let judged: Vec<_> = ours.flat_map(brownout::evaluate_targets).collect();
        print!("{}{}", brownout::phases(&results.brownout), report::format_results(&judged));
        target_results.extend(judged);
    }
    println!("{} The run took {:.0?}.", report::tally(&target_results), started.elapsed());
    Ok(results)
}

impl Options {
    /// The rows to run, cut down to the chosen clients, and those of the brown-out.
    fn selection(&self) -> Result<(Vec<Row>, Vec<Client>)> {
        let mut rows = table::rows();
        check_patterns(&self.only, rows.iter().map(|row| &*row.name).chain([brownout::NAME]))?;
        let is_chosen = |name: &str, client: &Client| {
            is_selected(&self.only, name)
                && (self.clients.is_empty() || self.clients.contains(client))
        };
        rows.retain_mut(|Row { name, clients, targets, .. }| {
            clients.retain(|client| is_chosen(name, client));
            targets.retain(|target| {
                let has_peer = target.against.iter().any(|peer| clients.contains(peer));
                clients.contains(&target.client) && (has_peer || target.against.is_empty())
            });
            !clients.is_empty()
        });
        let mut brownout_clients = vec![Client::Tokio, Client::FixedQueue, Client::Reqwest];
        brownout_clients.retain(|client| is_chosen(brownout::NAME, client));
        let has_work = !rows.is_empty() || !brownout_clients.is_empty();
        ensure!(has_work, "none of these clients runs in these rows; see --list");
        Ok((rows, brownout_clients))
    }

    fn cores(&self) -> Result<(usize, usize)> {
        let allowed = host::allowed_cores()?;
        let client = self.client_core.or(allowed.last().copied());
        let origin = self.origin_core.or(allowed.first().copied());
        let cores = client.zip(origin).filter(|(client, origin)| client != origin);
        cores.context("the clients and the origin need a core each")
    }
}
