//! Byte-level pieces that the page decoders share.

pub use fulmen_storage::parquet::thrift::varint;

/// What is wrong with a file, in words that follow its name.
#[derive(Debug)]
pub struct Corrupt(pub String);

pub type Decoded<T> = Result<T, Corrupt>;

impl<T: std::fmt::Display> From<T> for Corrupt {
    #[cold]
    fn from(cause: T) -> Self {
        Self(cause.to_string())
    }
}

/// Readable bytes after a page's end, so that decoders can load whole words.
pub const PADDING: usize = 64;

/// The eight bytes at `position`, or zero if they are not all there.
#[inline(always)]
pub fn word_at(bytes: &[u8], position: usize) -> u64 {
    bytes.get(position..position + 8).and_then(|word| word.try_into().ok()).map_or(0, u64::from_le_bytes)
}

/// Page buffers that are reused, which spares clearing them and keeps them in cache.
#[derive(Default)]
pub struct BufferPool(Vec<Vec<u8>>);

impl BufferPool {
    /// At least `len` bytes and [`PADDING`], of any content.
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        let wanted = len + PADDING;
        let fitting = self.0.iter().rposition(|buffer| (wanted..wanted * 2).contains(&buffer.len()));
        fitting.map_or_else(|| vec![0; wanted + wanted / 8], |index| self.0.remove(index))
    }

    pub fn give(&mut self, buffer: Vec<u8>) {
        const KEPT: usize = 32;
        const LARGEST: usize = 2 << 20;
        if buffer.len() > LARGEST {
            return;
        }
        if self.0.len() == KEPT {
            self.0.remove(0);
        }
        self.0.push(buffer);
    }
}
