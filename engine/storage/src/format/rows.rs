//! Writes formats in which a file is a header, independent rows and a trailer.

use std::sync::Arc;

use arrow::array::RecordBatch;
use fulmen_common::Result;
use fulmen_records::Charset;

use super::{Chunker, Compression, FileWriter, Options, Ordered, Output, Writer};

/// Rows are encoded and compressed in chunks of about this size, each on a thread of its own.
const CHUNK_BYTES: usize = 4 << 20;

pub trait RowEncoder: Send + Sync + 'static {
    fn charset(&self) -> Charset;

    /// What begins each file, even one without rows.
    fn header(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Appends the rows, each with its line's end. Several threads call this at once.
    fn encode(&self, batch: &RecordBatch, out: &mut String) -> Result<()>;

    fn trailer(&self) -> Vec<u8> {
        Vec::new()
    }
}

/// A writer of files that end in `extension`, such as `.csv`. It obeys the option `compression`.
pub fn row_writer(encoder: impl RowEncoder, extension: &str, options: &Options) -> Result<Box<dyn Writer>> {
    let compression =
        options.get("compression").or(options.get("codec")).map_or(Ok(Compression::None), Compression::named)?;
    let extension = format!("{extension}{}", compression.extension());
    Ok(Box::new(RowWriter { encoder: Arc::new(encoder), compression, extension }))
}

#[derive(Clone)]
struct RowWriter {
    encoder: Arc<dyn RowEncoder>,
    compression: Compression,
    extension: String,
}

impl Writer for RowWriter {
    fn extension(&self) -> String {
        self.extension.clone()
    }

    fn create(&self, output: Output, threads: usize) -> Result<Box<dyn FileWriter>> {
        Ok(Box::new(RowFile {
            writer: self.clone(),
            output,
            header: self.encoder.header(),
            chunker: Chunker::new(usize::MAX, CHUNK_BYTES),
            encoding: Ordered::new(threads),
        }))
    }
}

struct RowFile {
    writer: RowWriter,
    output: Output,
    /// Until the first chunk takes it.
    header: Vec<u8>,
    chunker: Chunker,
    encoding: Ordered<Vec<u8>>,
}

impl RowFile {
    /// The work of turning the buffered rows into a compressed stream. Such streams can be laid end to end.
    fn chunk(&mut self, trailer: Vec<u8>) -> impl FnOnce() -> Result<Vec<u8>> + Send + use<> {
        let expected_bytes = 2 * self.chunker.bytes().min(CHUNK_BYTES);
        let (writer, batches, mut bytes) = (self.writer.clone(), self.chunker.take(), std::mem::take(&mut self.header));
        move || {
            bytes.reserve(expected_bytes);
            let encoder = &writer.encoder;
            encoder
                .charset()
                .encode(&mut bytes, |text| batches.iter().try_for_each(|batch| encoder.encode(batch, text)))?;
            bytes.extend(trailer);
            writer.compression.compress(bytes)
        }
    }

    fn drain(&mut self, last: impl FnOnce() -> Result<Vec<u8>>) -> Result<()> {
        self.encoding.drain(last)?.iter().try_for_each(|bytes| self.output.append(bytes))
    }
}

impl FileWriter for RowFile {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if self.chunker.push(batch) {
            let chunk = self.chunk(Vec::new());
            self.encoding.push(chunk)?.iter().try_for_each(|bytes| self.output.append(bytes))?;
        }
        Ok(())
    }

    fn buffered_bytes(&self) -> usize {
        self.chunker.bytes() + self.encoding.len() * CHUNK_BYTES + self.output.buffered_bytes()
    }

    fn flush(&mut self) -> Result<()> {
        let chunk = self.chunk(Vec::new());
        self.drain(chunk)
    }

    fn finish(mut self: Box<Self>) -> Result<Output> {
        let chunk = self.chunk(self.writer.encoder.trailer());
        self.drain(chunk)?;
        Ok(self.output)
    }
}
