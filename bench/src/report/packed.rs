//! A distribution as it is saved, and the way back from a file that may hold anything.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Buf;
use flate2::read::ZlibDecoder;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

use super::Distribution;

/// Over a century.
const LONGEST_NS: u64 = 1 << 62;
/// More than a histogram takes that has eight bytes in every count up to `LONGEST_NS`.
const MOST_ENCODED_BYTES: u64 = 512 << 10;
const COMPRESSED_V2: [u8; 4] = [0x1c, 0x84, 0x93, 0x14];
const V2: [u8; 4] = [0x1c, 0x84, 0x93, 0x13];

/// A summary in microseconds, and the whole histogram.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Packed {
    pub(crate) count: u64,
    mean: u64,
    pub(crate) p50: u64,
    p90: u64,
    pub(crate) p99: u64,
    p999: u64,
    max: u64,
    max_ns: u64,
    /// HdrHistogram's compressed V2 encoding, in base64.
    histogram_ns: String,
}

impl From<Distribution> for Packed {
    fn from(distribution: Distribution) -> Self {
        let mut encoded = Vec::new();
        V2DeflateSerializer::new()
            .serialize(distribution.histogram(), &mut encoded)
            .expect("counts fit in 63 bits");
        let micros = |nanoseconds: u64| (nanoseconds + 500) / 1000;
        let [p50, p90, p99, p999] =
            [50.0, 90.0, 99.0, 99.9].map(|percent| micros(distribution.percentile(percent)));
        Self {
            count: distribution.count(),
            mean: micros(distribution.mean()),
            p50,
            p90,
            p99,
            p999,
            max: micros(distribution.max()),
            max_ns: distribution.max(),
            histogram_ns: BASE64_STANDARD.encode(encoded),
        }
    }
}

impl Packed {
    /// The histogram, which must have this precision, and the exact maximum.
    pub(super) fn unpack(&self, digits: u8) -> Result<(Histogram<u64>, u64)> {
        let mut histogram =
            decode(&self.histogram_ns, digits).context("a histogram cannot be decoded")?;
        histogram.auto(true);
        ensure!(
            histogram.len() == self.count,
            "a histogram does not hold as many samples as its count says"
        );
        ensure!(
            histogram.equivalent(histogram.max(), self.max_ns),
            "a histogram does not end at its maximum"
        );
        Ok((histogram, self.max_ns))
    }
}

/// Inflates the encoding itself, because the library allocates whatever the header inside asks for.
fn decode(base64: &str, digits: u8) -> Result<Histogram<u64>> {
    let compressed = BASE64_STANDARD.decode(base64)?;
    let deflated = compressed.strip_prefix(&COMPRESSED_V2).and_then(|rest| rest.get(4..));
    let mut encoded = Vec::new();
    ZlibDecoder::new(deflated.context("it is not in the compressed V2 encoding")?)
        .take(MOST_ENCODED_BYTES)
        .read_to_end(&mut encoded)?;
    check_encoding(&encoded, digits)?;
    Ok(Deserializer::new().deserialize(&mut encoded.as_slice())?)
}

fn check_encoding(encoded: &[u8], digits: u8) -> Result<()> {
    let parts = encoded.strip_prefix(&V2).and_then(|rest| rest.split_at_checked(36));
    let (mut header, counts) = parts.context("it has no V2 header")?;
    let (length, _offset, precision) = (header.get_u32(), header.get_u32(), header.get_u32());
    let (lowest, highest) = (header.get_u64(), header.get_u64());
    ensure!(length as usize == counts.len(), "it is not as long as its header says");
    ensure!(precision == u32::from(digits), "its precision is not {digits} digits");
    ensure!(lowest == 1 && highest < LONGEST_NS, "its range is impossible");
    // Each number ends at a byte whose top bit is clear. The library overflows on the longest.
    ensure!(
        counts.split(|byte| byte & 0x80 == 0).all(|start| start.len() < 8),
        "it holds an impossible count"
    );
    Ok(())
}
