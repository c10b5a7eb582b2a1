//! The proxies of the environment, as curl reads them.

use std::env;
use std::sync::Arc;

use super::{NoProxy, Proxy, ProxyRule, Scope};
use crate::{Error, ErrorDetail, ErrorKind};

/// `HTTP_PROXY` is left out because under CGI a request's `Proxy` header sets it.
const VARIABLES: [(Option<&str>, &[&str]); 3] = [
    (Some("http"), &["http_proxy"]),
    (Some("https"), &["https_proxy", "HTTPS_PROXY"]),
    (None, &["all_proxy", "ALL_PROXY"]),
];

pub(crate) fn proxies_of_environment() -> Vec<ProxyRule> {
    let except = NoProxy::from_env().unwrap_or_default();
    let rules = VARIABLES.into_iter().filter_map(|(scheme, names)| {
        let (name, value) = first_set(names)?;
        let proxy = Proxy::parse_as_curl(value.trim()).map(Arc::new).map_err(|cause| {
            Error::new(ErrorKind::Proxy, format!("cannot use the variable {name}"))
                .with_detail(ErrorDetail::ProxySetting)
                .with_source(cause)
        });
        Some(ProxyRule { scope: Scope { scheme, except: except.clone() }, proxy })
    });
    rules.collect()
}

pub(super) fn first_set(names: &[&'static str]) -> Option<(&'static str, String)> {
    names.iter().find_map(|&name| {
        let value = env::var_os(name).filter(|value| !value.is_empty())?;
        Some((name, value.to_string_lossy().into_owned()))
    })
}
