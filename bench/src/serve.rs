//! `ringfetch serve`: the built-in origin, until the process is ended.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::origin::{Application, Identity, Options, Origin};
use crate::{host, input, terminal, units};

#[derive(clap::Args)]
#[command(
    after_help = "Each request chooses its reply in its query string:\n  /?delay=5ms&size=16KiB&status=503&chunk=1KiB"
)]
pub(crate) struct Args {
    /// The address to listen on; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Serving threads
    #[arg(short, long, value_name = "N", default_value = "1", value_parser = units::parse_positive_count)]
    threads: usize,
    /// Serve a sample JSON API, with one slow and one faulty endpoint
    #[arg(long)]
    shop: bool,
    /// Serve HTTPS with a new self-signed certificate for localhost
    #[arg(long)]
    tls: bool,
    /// Save that certificate, for a client's --cacert
    #[arg(long, value_name = "FILE", requires = "tls", conflicts_with = "cert")]
    write_cert: Option<PathBuf>,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The PEM private key of --cert
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    host::raise_descriptor_limit();
    let tls = match args.cert.zip(args.key) {
        Some((cert, key)) => {
            let files = input::IdentityFiles::read(&cert, Some(&key))?;
            // The library's errors name the file's format and the command that converts it.
            files.add_to(ringfetch::Tls::new())?;
            Some(Identity::from_pem(files.chain, files.key))
        }
        None => args.tls.then(Identity::self_signed).transpose()?,
    };
    let options = Options { listen: args.listen, tls: tls.clone(), threads: args.threads };
    let application = if args.shop { Application::Shop } else { Application::QueryString };
    let origin = Origin::start_application(options, application)?;
    if let Some((path, identity)) = args.write_cert.zip(tls) {
        std::fs::write(&path, identity.certificate_pem())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    terminal::print(&format!("listening on {}\n", origin.url("/")))?;
    loop {
        std::thread::park();
    }
}
