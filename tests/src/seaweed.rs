//! A real S3 server.

use rustix::process::Signal;

use crate::Port;
use crate::daemon::Daemon;

/// Each has two consecutive entries in `Seaweed::ports`, for HTTP and for gRPC.
const SERVICES: [&str; 4] = ["s3", "master", "volume", "filer"];

/// A running SeaweedFS with no buckets, which stops when this is dropped.
pub struct Seaweed {
    daemon: Daemon,
    ports: [Port; 8],
}

impl Seaweed {
    /// The only access key that it accepts.
    pub const ACCESS_KEY: &str = "test-access-key";
    /// The secret of that key.
    pub const SECRET_KEY: &str = "test-secret-key";

    /// Starts SeaweedFS on loopback, with telemetry off.
    ///
    /// Without its program `weed` this reports a skip and returns `None`, or panics if `CI` is set.
    pub fn start() -> Option<Self> {
        let ports = [(); 8].map(|()| Port::reserve());
        let port_flags = SERVICES
            .into_iter()
            .flat_map(|service| [format!("{service}.port"), format!("{service}.port.grpc")]);
        let mut arguments =
            "-logtostderr=false -alsologtostderr=false -logdir=. server -dir=files \
            -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
            -master.volumeSizeLimitMB=64 -volume.max=32 \
            -filer -filer.localSocket=filer.sock \
            -s3 -s3.config=server.conf -s3.localSocket=s3.sock -s3.port.iceberg=0"
                .to_owned();
        for (flag, port) in port_flags.zip(&ports) {
            arguments += &format!(" -{flag}={}", port.addr().port());
        }
        let configuration = format!(
            r#"{{"identities": [{{"name": "test", "actions": ["Admin"],
                "credentials": [{{"accessKey": "{}", "secretKey": "{}"}}]}}]}}"#,
            Self::ACCESS_KEY,
            Self::SECRET_KEY
        );
        let daemon =
            Daemon::start("weed", arguments.split(' '), &configuration, &ports.each_ref())?;
        Some(Self { daemon, ports })
    }

    /// The URL of its S3 endpoint.
    pub fn url(&self) -> String {
        self.ports[0].url("")
    }
}

impl Drop for Seaweed {
    fn drop(&mut self) {
        // A graceful stop takes 30 s or more.
        self.daemon.send_signal(Signal::KILL);
        // No flag moves these Unix sockets to its own directory.
        for (service, port) in SERVICES.into_iter().zip(self.ports.iter().skip(1).step_by(2)) {
            let name = format!("seaweedfs-{service}-grpc-{}.sock", port.addr().port());
            let _ = std::fs::remove_file(std::env::temp_dir().join(name));
        }
    }
}
