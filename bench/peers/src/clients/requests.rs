//! A job's requests, with everything parsed ahead, and the check of their responses.

use std::convert::Infallible;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{Stream, stream};
use http::header::{CONTENT_LENGTH, COOKIE};
use http::{HeaderMap, HeaderName, Method, StatusCode, Uri};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use url::Url;

use crate::plan::payload::{self, Record};
use crate::plan::workload::{BULK_SIZE, Feature, Job, tls_provider};

const UPLOAD_CHUNK_SIZE: usize = 64 * 1024;

pub struct Requests {
    pub job: Job,
    pub method: Method,
    pub headers: HeaderMap,
    pub upload: Bytes,
    pub document: Vec<Record>,
    pub resources: Vec<Resource>,
    pub bulk_resource: Option<Resource>,
    turn: AtomicUsize,
}

pub struct Resource {
    pub url: Url,
    pub uri: Uri,
    /// Bytes in its body; for JSON, records.
    length: usize,
}

impl Requests {
    pub fn new(job: Job) -> Result<Requests> {
        let workload = job.workload;
        let mut headers = HeaderMap::new();
        for (name, value) in (0..workload.request_headers).map(payload::filler_header) {
            headers.insert(HeaderName::try_from(name)?, value.try_into()?);
        }
        if workload.cookie > 0 {
            headers.insert(COOKIE, format!("id={}", "c".repeat(workload.cookie - 3)).try_into()?);
        }
        if workload.feature == Feature::StreamUpload {
            headers.insert(CONTENT_LENGTH, workload.upload.into());
        }
        let is_json = workload.feature == Feature::Json;
        let document = payload::records(if is_json { workload.body } else { 0 });
        let mut resources = Vec::new();
        for route in 0..workload.routes {
            for (index, size) in workload.sizes().into_iter().enumerate() {
                let is_bulk = workload.bulk_download_count() > 0 && size == BULK_SIZE;
                let url = job.url(if is_bulk { job.ports.len() - 1 } else { route }, index);
                let length = if is_json { document.len() } else { size };
                resources.push(Resource { url: url.parse()?, uri: url.parse()?, length });
            }
        }
        let bulk_resource = resources.pop_if(|_| workload.bulk_download_count() > 0);
        let upload = Bytes::from(payload::upload(&workload));
        let method = if upload.is_empty() { Method::GET } else { Method::POST };
        Ok(Requests {
            job,
            method,
            headers,
            upload,
            document,
            resources,
            bulk_resource,
            turn: 0.into(),
        })
    }

    /// The resources, in turn.
    pub fn next(&self) -> &Resource {
        match self.resources.as_slice() {
            [only] => only,
            all => &all[self.turn.fetch_add(1, Relaxed) % all.len()],
        }
    }

    /// `upload` in chunks that are always ready, and are not copied.
    pub fn stream_upload(&'static self) -> impl Stream<Item = Result<Bytes, Infallible>> {
        stream::iter(
            self.upload.chunks(UPLOAD_CHUNK_SIZE).map(|chunk| Ok(self.upload.slice_ref(chunk))),
        )
    }

    /// Passes each cookie that a store starts with to `add_cookie`.
    pub fn fill_cookie_store(&self, add_cookie: impl Fn(&str, &Url)) {
        for cookie in payload::list_cookies(&self.job.workload) {
            add_cookie(&payload::build_set_cookie(&cookie), &self.resources[0].url);
        }
    }

    pub fn is_url_text(&self) -> bool {
        self.job.workload.query > 0
    }

    /// Trusts the origin's root alone.
    pub fn tls_config(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.job.root)?)?;
        let builder = ClientConfig::builder_with_provider(tls_provider());
        let builder = builder.with_safe_default_protocol_versions()?;
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = self.job.workload.alpn_protocols();
        Ok(config)
    }
}

impl Resource {
    pub fn verify(&self, status: StatusCode, length: usize) -> Result<()> {
        ensure!(status == StatusCode::OK, "status {status}");
        ensure!(length == self.length, "a body of length {length}, not {}", self.length);
        Ok(())
    }
}
