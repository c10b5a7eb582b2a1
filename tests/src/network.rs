//! Network namespaces of a test's own, and a link between two of them that drops packets.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Command, Stdio};
use std::thread;

use rustix::thread::move_into_link_name_space;

use crate::{Conn, Port, Server, report_skip, spawn_if_installed};

const CLIENT_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const SERVER_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

/// A network namespace that has no route to the host's network.
pub struct NetworkNamespace(File);

impl NetworkNamespace {
    /// Creates one with its loopback interface up. Without the privilege or `ip`, this reports a
    /// skip and returns `None`.
    #[allow(unsafe_code)]
    pub fn create() -> Option<Self> {
        let unshare = || {
            // SAFETY: this flag changes no memory and no descriptor of the process.
            let is_created = unsafe { libc::unshare(libc::CLONE_NEWNET) == 0 };
            is_created.then(|| File::open("/proc/thread-self/ns/net").unwrap())
        };
        let Some(file) = thread::spawn(unshare).join().unwrap() else {
            report_skip("a test in a network namespace, which needs CAP_SYS_ADMIN");
            return None;
        };
        let namespace = Self(file);
        namespace.run_program("ip", "link set lo up")?;
        Some(namespace)
    }

    /// Runs `task` on a thread in the namespace. The threads that it starts stay there.
    pub fn run<T: Send>(&self, task: impl FnOnce() -> T + Send) -> T {
        let enter_and_run = || {
            move_into_link_name_space(self.0.as_fd(), None).unwrap();
            task()
        };
        thread::scope(|scope| scope.spawn(enter_and_run).join().unwrap())
    }

    /// Returns the program's output, or `None` if it is not installed.
    fn run_program(&self, program: &str, arguments: &str) -> Option<String> {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).stdout(Stdio::piped());
        let output = self.run(|| spawn_if_installed(&mut command))?.wait_with_output().unwrap();
        assert!(output.status.success(), "`{program} {arguments}` failed: {}", output.status);
        Some(String::from_utf8(output.stdout).unwrap())
    }
}

/// A client's namespace and a server's, joined by a veth pair.
///
/// nftables drops packets as they arrive, so the sender sees no error. It is used because some
/// kernels are built without netem.
pub struct Link {
    client: NetworkNamespace,
    server: NetworkNamespace,
}

impl Link {
    /// Creates a link that drops nothing. Without the privilege, `ip` or `nft`, this reports a skip
    /// and returns `None`.
    pub fn create() -> Option<Self> {
        let (client, server) = (NetworkNamespace::create()?, NetworkNamespace::create()?);
        let peer = format!("/proc/{}/fd/{}", std::process::id(), server.0.as_raw_fd());
        client
            .run_program("ip", &format!("link add wire type veth peer name wire netns {peer}"))?;
        for (namespace, address) in [(&client, CLIENT_ADDRESS), (&server, SERVER_ADDRESS)] {
            // Without segmentation offload, each segment is dropped independently.
            namespace.run_program("ip", "link set wire gso_max_segs 1 up")?;
            namespace
                .run_program("ip", &format!("address add {address}/24 dev wire noprefixroute"))?;
            // The default of 200 ms would only make the tests slower.
            namespace.run_program("ip", "route add 192.0.2.0/24 dev wire rto_min 10ms")?;
            let table = "add table ip loss { counter dropped { } ; \
                         chain input { type filter hook input priority 0 ; } ; }";
            namespace.run_program("nft", table)?;
        }
        Some(Self { client, server })
    }

    /// Starts a server at the far end, with TLS if `has_tls` is set.
    pub fn start_server(&self, has_tls: bool, script: fn(&mut Conn)) -> Server {
        self.server.run(|| {
            let port = Port::bind((SERVER_ADDRESS, 0).into()).unwrap();
            if has_tls { port.tls() } else { port }.serve(script)
        })
    }

    /// Runs `task` at the near end.
    pub fn run_client<T: Send>(&self, task: impl FnOnce() -> T + Send) -> T {
        self.client.run(task)
    }

    /// Drops this share of the packets in each direction, at random. 100 is a partition.
    pub fn set_loss_percent(&self, percent: u8) {
        let rules = format!(
            "flush chain ip loss input ; add rule ip loss input iifname wire \
             numgen random mod 100 offset 1 <= {percent} counter name dropped drop"
        );
        for namespace in [&self.client, &self.server] {
            namespace.run_program("nft", &rules).unwrap();
        }
    }

    /// The numbers of packets dropped so far: to the client, and to the server.
    pub fn get_drop_counts(&self) -> [u64; 2] {
        [&self.client, &self.server].map(|namespace| {
            let listing = namespace.run_program("nft", "list counter ip loss dropped").unwrap();
            let mut words = listing.split_whitespace().skip_while(|&word| word != "packets");
            words.nth(1).unwrap().parse().unwrap()
        })
    }
}
