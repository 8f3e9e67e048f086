//! Bytes as text, the way that DuckDB writes them: `\xFF` for each byte that is not plain ASCII.

use std::fmt::Write;

/// Writes bytes as text. The signs that CSV or a spreadsheet would act on are escaped too.
pub fn escaped_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for &byte in bytes {
        if (byte.is_ascii_graphic() || byte == b' ') && !b"\\\"'=+-@".contains(&byte) {
            text.push(byte.into());
        } else {
            write!(text, "\\x{byte:02X}").expect("a string takes all text");
        }
    }
    text
}

/// The inverse of [`escaped_bytes`]. Any other text stands for its own bytes.
pub(super) fn unescaped_bytes(text: &str) -> Vec<u8> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let mut rest = text.as_bytes();
    let mut bytes = Vec::with_capacity(text.len());
    while let [first, after @ ..] = rest {
        if let &[b'\\', b'x', high, low, ..] = rest
            && let Some((high, low)) = digit(high).zip(digit(low))
        {
            bytes.push((high << 4 | low) as u8);
            rest = &rest[4..];
        } else {
            bytes.push(*first);
            rest = after;
        }
    }
    bytes
}
