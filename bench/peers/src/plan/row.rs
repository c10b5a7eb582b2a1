//! A row: one workload, its clients and their targets.

use super::client::Client;
use super::target::{Bound, Metric, Target};
use super::workload::Workload;

#[derive(Clone)]
pub struct Row {
    pub name: String,
    pub title: String,
    pub workload: Workload,
    /// What the `baseline` client runs.
    pub baseline: Workload,
    pub clients: Vec<Client>,
    pub targets: Vec<Target>,
}

pub(super) fn row(name: &str, title: &str, workload: Workload) -> Row {
    let (name, title) = (name.to_owned(), title.to_owned());
    Row {
        name,
        title,
        workload,
        baseline: Workload::PLAIN,
        clients: Vec::new(),
        targets: Vec::new(),
    }
}

impl Row {
    pub fn workload_of(&self, client: Client) -> Workload {
        if client == Client::Baseline { self.baseline } else { self.workload }
    }

    pub fn needs(&self, metric: Metric) -> bool {
        self.targets.iter().any(|target| target.metric == metric)
    }

    /// Adds a target, and the clients that it names.
    pub(super) fn target(
        mut self,
        client: Client,
        metric: Metric,
        bound: Bound,
        against: &'static [Client],
    ) -> Row {
        self.targets.push(Target { client, metric, bound, against });
        self.with(&[client]).with(against)
    }

    pub(super) fn with(mut self, clients: &[Client]) -> Row {
        self.clients.extend(clients);
        self.clients.sort_by_key(|&client| client as u8);
        self.clients.dedup();
        self
    }
}
