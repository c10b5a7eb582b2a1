//! `multipart/form-data` bodies (RFC 7578), for
//! [`RequestBuilder::multipart`](crate::RequestBuilder::multipart).
//!
//! ```no_run
//! use ringfetch::multipart::{Form, Part};
//!
//! # async fn run(client: ringfetch::Client) -> Result<(), Box<dyn std::error::Error>> {
//! let form = Form::new()
//!     .text("title", "Third quarter")
//!     .part("summary", Part::text("{}").mime_str("application/json")?)
//!     .file("report", "q3.pdf")?;
//! client.post("http://localhost/reports").multipart(form).send().await?;
//! # Ok(())
//! # }
//! ```

mod form;
mod part;

pub use form::Form;
pub use part::Part;
