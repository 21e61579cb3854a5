//! Lengths, and runs of bytes that may be compressed.

use fulmen_common::{Error, Result};

/// Fewer bytes than this are never compressed.
const SMALLEST_COMPRESSED: usize = 4096;
/// LZ4 is slow on what it barely shrinks, so it is tried on this many bytes first.
const TRIAL_BYTES: usize = 2048;
/// What the trial must shrink to.
const WORTHWHILE_BYTES: usize = TRIAL_BYTES * 3 / 5;
/// LZ4 expands nothing by more than this factor.
const MAX_RATIO: usize = 256;

pub(super) fn malformed() -> Error {
    Error::internal("A block is malformed")
}

fn length_bytes(length: usize) -> Result<[u8; 4]> {
    let length = i32::try_from(length).map_err(|_| Error::unsupported("over 2 GiB in one column of a batch"))?;
    Ok(length.to_le_bytes())
}

pub(super) fn put_length(length: usize, out: &mut Vec<u8>) -> Result<()> {
    out.extend(length_bytes(length)?);
    Ok(())
}

/// Puts its length before what `write` appends.
pub(super) fn put_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    put_length(0, out)?;
    let start = out.len();
    write(out)?;
    let length = length_bytes(out.len() - start)?;
    out[start - length.len()..start].copy_from_slice(&length);
    Ok(())
}

/// Compresses what `write` appends if that pays. It must be the last part of its column.
pub(super) fn put_compressible(
    compress: bool,
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let flag = out.len();
    out.push(false.into());
    write(out)?;
    let plain = &out[flag + 1..];
    let shrinks = |plain: &[u8]| {
        lz4_flex::compress(&plain[(plain.len() - TRIAL_BYTES) / 2..][..TRIAL_BYTES]).len() <= WORTHWHILE_BYTES
    };
    if compress && plain.len() >= SMALLEST_COMPRESSED && shrinks(plain) {
        let (length, compressed) = (plain.len(), lz4_flex::compress(plain));
        out.truncate(flag);
        out.push(true.into());
        put_length(length, out)?;
        out.extend(compressed);
    }
    Ok(())
}

/// The bytes that have not been read.
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(malformed)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| malformed())
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.array()? != [0])
    }

    pub fn length(&mut self) -> Result<usize> {
        usize::try_from(i32::from_le_bytes(self.array()?)).map_err(|_| malformed())
    }

    pub fn sized(&mut self) -> Result<&'a [u8]> {
        let length = self.length()?;
        self.take(length)
    }

    pub fn compressible(&mut self) -> Result<Vec<u8>> {
        if !self.flag()? {
            return Ok(self.0.to_vec());
        }
        let length = self.length()?.min(self.0.len() * MAX_RATIO);
        lz4_flex::decompress(self.0, length).map_err(|_| malformed())
    }
}
