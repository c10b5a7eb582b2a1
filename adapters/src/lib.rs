#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "aws")]
mod aws;
#[cfg(any(feature = "aws", feature = "object_store"))]
mod exchange;
#[cfg(feature = "object_store")]
mod object_store;
#[cfg(feature = "opentelemetry")]
mod opentelemetry;

#[cfg(feature = "aws")]
pub use crate::aws::AwsHttpClient;
#[cfg(feature = "object_store")]
pub use crate::object_store::ObjectStoreConnector;
#[cfg(feature = "opentelemetry")]
pub use crate::opentelemetry::OpenTelemetryClient;
