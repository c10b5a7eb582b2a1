//! Decodes the Huffman code of RFC 7541 appendix B, up to two symbols for each table lookup.

use crate::error::HpackFault;
use crate::text_buffer::TextBuffer;

/// The code length of each byte, and of EOS. The code is canonical, so the lengths define it.
const CODE_LENGTHS: [u8; 257] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28,
    28, 28, 28, 28, 28, 28, 28, 28, 6, 10, 10, 12, 13, 6, 8, 11, 10, 10, 8, 11, 8, 6, 6, 6, 5, 5,
    5, 6, 6, 6, 6, 6, 6, 6, 7, 8, 15, 6, 12, 10, 13, 6, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7,
    7, 7, 7, 7, 7, 7, 7, 7, 8, 7, 8, 13, 19, 13, 14, 6, 15, 5, 6, 5, 6, 5, 6, 6, 6, 5, 7, 7, 6, 6,
    6, 5, 6, 7, 6, 5, 5, 6, 7, 7, 7, 7, 7, 15, 11, 14, 13, 28, 20, 22, 20, 20, 22, 22, 22, 23, 22,
    23, 23, 23, 23, 23, 24, 23, 24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24, 22,
    21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23, 21, 21, 22, 21, 23, 22, 23, 23, 20,
    22, 22, 22, 23, 22, 22, 23, 26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25, 19,
    21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27, 20, 24, 20, 21, 22, 21, 21, 23, 22,
    22, 25, 25, 24, 24, 26, 23, 26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26, 30,
];
const EOS: u16 = 256;
const MIN_CODE_BITS: usize = 5;
const MAX_CODE_BITS: u8 = 30;

/// The table takes 16 KiB, which fits in the L1 cache. Every code of at most this length is
/// printable ASCII.
const LOOKUP_BITS: u8 = 12;
/// A 64-bit load at any bit offset yields at least 57 bits.
const LOOKUPS_PER_LOAD: usize = 57 / LOOKUP_BITS as usize;
const BYTES_PER_LOAD: usize = 2 * LOOKUPS_PER_LOAD + 1;

#[derive(Clone, Copy)]
struct Code {
    /// Aligned to the most significant bit.
    bits: u32,
    bit_count: u8,
    symbol: u16,
}

/// The symbols that a prefix of `LOOKUP_BITS` bits contains: none if its first code is longer.
#[derive(Clone, Copy)]
#[repr(align(4))]
struct Lookup {
    symbols: [u8; 2],
    symbol_count: u8,
    bit_count: u8,
}

/// In ascending order of `bits`.
static CODES: [Code; 257] = build_codes();
static LOOKUPS: [Lookup; 1 << LOOKUP_BITS] = build_lookups();

/// Appends the decoded `input` to `output`. Returns `true` if every symbol is known to be
/// printable ASCII, and `false` if the caller has to check.
#[inline(always)]
pub(super) fn decode(input: &[u8], output: &mut TextBuffer) -> Result<bool, HpackFault> {
    let bit_count = input.len() * 8;
    // Invalid padding may decode as one more lookup, of two symbols.
    let buffer = output.get_spare(bit_count / MIN_CODE_BITS + 2 + BYTES_PER_LOAD);
    let reader = BitReader::new(input);
    let (mut position, mut length, mut is_printable) = (0, 0, true);
    'load: loop {
        let mut bits = reader.load(position);
        let (start, window) = (length, &mut buffer[length..][..BYTES_PER_LOAD]);
        for _ in 0..LOOKUPS_PER_LOAD {
            let lookup = &LOOKUPS[(bits >> (64 - LOOKUP_BITS)) as usize];
            // The offset is below 8, and the mask lets the compiler drop the bounds check.
            let symbols = &mut window[(length - start) & 7..][..2];
            if lookup.symbol_count > 0 {
                symbols.copy_from_slice(&lookup.symbols);
                length += usize::from(lookup.symbol_count);
                position += usize::from(lookup.bit_count);
                bits <<= lookup.bit_count;
                continue;
            }
            // No short code is all ones, so the end of the input always leads here. Fewer than 8
            // bits that start with 12 ones are valid padding (RFC 7541 §5.2).
            match bit_count.checked_sub(position) {
                None => return Err(HpackFault::InvalidHuffmanCode),
                Some(0..8) if (!bits).leading_zeros() >= 8 => break 'load,
                Some(_) => {}
            }
            let code = find_long_code(reader.load(position))?;
            symbols[0] = code.symbol as u8;
            length += 1;
            position += usize::from(code.bit_count);
            is_printable = false;
            continue 'load;
        }
    }
    output.advance(length);
    Ok(is_printable)
}

#[cold]
fn find_long_code(bits: u64) -> Result<Code, HpackFault> {
    let code = CODES[CODES.partition_point(|code| code.bits <= (bits >> 32) as u32) - 1];
    if code.symbol == EOS { Err(HpackFault::InvalidHuffmanCode) } else { Ok(code) }
}

/// Reads the input as if ones followed it without end.
struct BitReader<'a> {
    input: &'a [u8],
    /// The complement of the last 8 bytes, or of a shorter input, so that a shift appends ones.
    inverted_tail: u64,
    tail_position: usize,
}

impl<'a> BitReader<'a> {
    #[inline]
    fn new(input: &'a [u8]) -> Self {
        let inverted_tail = match input.last_chunk() {
            Some(tail) => !u64::from_be_bytes(*tail),
            None => input.iter().rfold(0, |tail, &byte| tail >> 8 | u64::from(!byte) << 56),
        };
        Self { input, inverted_tail, tail_position: input.len().saturating_sub(8) * 8 }
    }

    /// At least 57 bits from the bit offset `position`, aligned to the most significant bit.
    #[inline]
    fn load(&self, position: usize) -> u64 {
        match self.input.get(position / 8..position / 8 + 8) {
            Some(bytes) => u64::from_be_bytes(bytes.try_into().expect("8 bytes")) << (position % 8),
            None => !self.inverted_tail.unbounded_shl((position - self.tail_position) as u32),
        }
    }
}

const fn build_codes() -> [Code; 257] {
    let mut codes = [Code { bits: 0, bit_count: 0, symbol: 0 }; 257];
    let (mut index, mut bits, mut bit_count) = (0, 0u32, 1);
    while bit_count <= MAX_CODE_BITS {
        let mut symbol = 0;
        while symbol <= EOS {
            if CODE_LENGTHS[symbol as usize] == bit_count {
                codes[index] = Code { bits, bit_count, symbol };
                bits = bits.wrapping_add(1 << (32 - bit_count));
                index += 1;
            }
            symbol += 1;
        }
        bit_count += 1;
    }
    codes
}

const fn build_lookups() -> [Lookup; 1 << LOOKUP_BITS] {
    let mut lookups = [Lookup { symbols: [0; 2], symbol_count: 0, bit_count: 0 }; 1 << LOOKUP_BITS];
    let mut prefix = 0;
    while prefix < lookups.len() {
        let lookup = &mut lookups[prefix];
        while lookup.symbol_count < 2 {
            let bits = (prefix as u32) << (32 - LOOKUP_BITS) << lookup.bit_count;
            let mut index = 0;
            while CODES[index + 1].bits <= bits {
                index += 1;
            }
            if lookup.bit_count + CODES[index].bit_count > LOOKUP_BITS {
                break;
            }
            lookup.symbols[lookup.symbol_count as usize] = CODES[index].symbol as u8;
            lookup.symbol_count += 1;
            lookup.bit_count += CODES[index].bit_count;
        }
        prefix += 1;
    }
    lookups
}

#[cfg(test)]
mod tests {
    use loona_hpack::huffman::HuffmanDecoder;

    use super::*;

    fn decode_to_vec(input: &[u8]) -> Option<Vec<u8>> {
        let mut output = TextBuffer::default();
        let is_printable = decode(input, &mut output).ok()?;
        assert!(!is_printable || output.iter().all(|byte| (b' '..=b'~').contains(byte)));
        Some(output.to_vec())
    }

    fn encode(text: &[u8]) -> Vec<u8> {
        let codes =
            text.iter().flat_map(|&byte| CODES.iter().find(|c| c.symbol == u16::from(byte)));
        let mut bits: Vec<u8> = codes
            .flat_map(|code| (0..code.bit_count).map(|index| (code.bits >> (31 - index)) as u8 & 1))
            .collect();
        bits.resize(bits.len().next_multiple_of(8), 1);
        bits.chunks(8).map(|bits| bits.iter().fold(0, |byte, bit| byte << 1 | bit)).collect()
    }

    #[test]
    fn valid_and_corrupted_strings_decode_as_in_another_implementation() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut reference = HuffmanDecoder::new();
        for _ in 0..3000 {
            let text: Vec<u8> = (0..rng.usize(..30))
                .map(|_| if rng.u8(..5) == 0 { rng.u8(..) } else { rng.alphanumeric() as u8 })
                .collect();
            let mut input = encode(&text);
            assert_eq!(reference.decode(&input).as_ref(), Ok(&text));
            assert_eq!(decode_to_vec(&input), Some(text));
            input.truncate(rng.usize(..=input.len()));
            input.extend((0..rng.usize(..5)).map(|_| rng.u8(..) | rng.u8(..) | rng.u8(..)));
            assert_eq!(decode_to_vec(&input), reference.decode(&input).ok(), "{input:x?}");
        }
    }

    #[test]
    fn eos_and_invalid_padding_are_rejected() {
        // The code of `0` is 00000.
        assert_eq!(decode_to_vec(&[0b0000_0111]).unwrap(), b"0");
        for input in [&[0b0000_0110][..], &[0b0000_0111, 0xff], &[0xff], &[0xff; 4]] {
            assert_eq!(decode_to_vec(input), None, "{input:x?}");
        }
    }

    #[test]
    fn a_symbol_is_known_to_be_printable_if_its_code_fits_in_a_lookup() {
        for (byte, bit_count) in (0..=u8::MAX).zip(CODE_LENGTHS) {
            let is_printable = decode(&encode(&[byte]), &mut TextBuffer::default());
            assert_eq!(is_printable, Ok(bit_count <= LOOKUP_BITS), "{byte:#x}");
        }
    }
}
