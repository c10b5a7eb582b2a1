//! Random damage to a message. The comparison with hyper uses this file too.

use fastrand::Rng;

/// Cuts `wire` short, or changes, adds or removes one byte.
pub(crate) fn damage(rng: &mut Rng, wire: &mut Vec<u8>) {
    let (at, any) = (rng.usize(..wire.len()), rng.u8(..));
    let byte = if rng.bool() { any } else { *rng.choice(b"\r\n \t:;,0f\0").unwrap() };
    match rng.u8(..8) {
        0 => wire.truncate(at + 2),
        1 => wire.push(byte),
        2 | 3 => wire[at] = byte,
        4 | 5 => wire.insert(at, byte),
        _ => drop(wire.remove(at)),
    }
}
