//! A Parquet file's bytes, with each page held against its checksum if the writer gave it one.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

use crate::files::source::Cursor;

/// In Thrift's compact protocol, this starts a 32-bit field whose number is one above the last.
const NEXT_INTEGER_FIELD: u8 = 0x15;

/// The library reads a page's header through `get_read`, and later its body through `get_bytes`.
pub(super) struct CheckedPages {
    file: Cursor,
    /// By the offset of its header, the size and any checksum of each page whose body is yet to be read.
    announced: Mutex<BTreeMap<u64, (usize, Option<u32>)>>,
}

impl CheckedPages {
    pub fn new(file: &Cursor) -> Self {
        Self { file: file.clone(), announced: Mutex::default() }
    }

    fn at(&self, offset: u64) -> Cursor {
        let mut cursor = self.file.clone();
        cursor.offset = offset;
        cursor
    }
}

/// A page's header starts with its type, its two sizes and then any checksum, each a zigzag varint.
fn size_and_checksum(mut header: &[u8]) -> Option<(usize, Option<u32>)> {
    let mut field = || {
        let digits = header.strip_prefix(&[NEXT_INTEGER_FIELD])?;
        let length = digits.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
        header = &digits[length..];
        let zigzag =
            digits[..length].iter().rev().fold(0u32, |sum, byte| sum << 7 | u32::from(byte & 0x7f));
        Some((zigzag >> 1) ^ (zigzag & 1).wrapping_neg())
    };
    let [_, _, size] = [field()?, field()?, field()?];
    Some((size as usize, field()))
}

impl Length for CheckedPages {
    fn len(&self) -> u64 {
        self.file.len
    }
}

impl ChunkReader for CheckedPages {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        let mut reader = BufReader::new(self.at(start));
        if let Some(page) = size_and_checksum(reader.fill_buf()?) {
            self.announced.lock().unwrap_or_else(PoisonError::into_inner).insert(start, page);
        }
        Ok(reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        // A damaged length must not be allocated.
        let mut bytes = vec![0; length.min(self.len().saturating_sub(start) as usize + 1)];
        self.at(start).read_exact(&mut bytes)?;
        let mut announced = self.announced.lock().unwrap_or_else(PoisonError::into_inner);
        // After a peek at the header, the library asks `get_read` for the body too, which is no header.
        announced.remove(&start);
        if let Some((&header, &(size, checksum))) = announced.range(..start).next_back()
            && size == length
        {
            announced.remove(&header);
            if checksum.is_some_and(|checksum| crc32fast::hash(&bytes) != checksum) {
                let problem = format!("the page at byte {header} is damaged: its checksum differs");
                return Err(ParquetError::General(problem));
            }
        }
        Ok(bytes.into())
    }
}
