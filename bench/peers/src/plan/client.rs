//! The clients' names.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Client {
    /// ringfetch, from tasks on the shard
    Local,
    /// `local` on the row's simpler workload
    Baseline,
    /// `local` with `busy_poll`
    BusyPoll,
    /// `local` on the epoll driver
    Epoll,
    /// ringfetch, `send().await` from tokio tasks
    Tokio,
    /// `tokio` with a bounded queue instead of load shedding
    FixedQueue,
    /// The row's ringfetch client with `pin(false)`
    Unpinned,
    /// The row's ringfetch client with one shard, on a core named with `cores`
    NamedCore,
    /// The row's ringfetch client with `shards(1)`
    OneShard,
    /// ringfetch, `send_with`
    Callback,
    /// ringfetch, `send_blocking`
    Blocking,
    /// `ringfetch load -t1`
    Load,
    /// `load` with five templated targets and `--expect-body`
    LoadTemplates,
    Reqwest,
    ReqwestBlocking,
    /// hyper-util's pooled client
    Hyper,
    /// tonic on its own transport
    Tonic,
    /// Apache HttpAsyncClient
    Apache,
    Wrk,
    /// wrk with a Lua script that does the work of `load-templates`
    WrkLua,
    Oha,
    H2load,
    /// A bare loop with no pool or timeout
    Floor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generator {
    Load,
    Wrk,
    Oha,
    H2load,
}

/// Which build of ringfetch a client runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Build {
    Current,
    /// From `--other-peers` or `--other-ringfetch`.
    Other,
}

impl Client {
    pub fn is_ringfetch(self) -> bool {
        use Client::*;
        let is_peer_library = matches!(self, Reqwest | ReqwestBlocking | Hyper | Tonic | Apache);
        !is_peer_library && !matches!(self, Wrk | WrkLua | Oha | H2load | Floor)
    }

    /// The program of a load generator.
    pub fn generator(self) -> Option<Generator> {
        match self {
            Client::Load | Client::LoadTemplates => Some(Generator::Load),
            Client::Wrk | Client::WrkLua => Some(Generator::Wrk),
            Client::Oha => Some(Generator::Oha),
            Client::H2load => Some(Generator::H2load),
            _ => None,
        }
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
