//! Writes ORC files, a stripe to a thread. They have no row index, and no bounds in their statistics.

use std::sync::Arc;

use arrow::array::RecordBatch;
use fulmen_common::{DataType, Error, Field, Result};
use prost::Message;

use super::codec::BLOCK_BYTES;
use super::proto::{Codec, Footer, HYBRID_CALENDAR, MAGIC, Pair, PostScript, Statistics, StripeInformation};
use super::stripe::{self, Stripe};
use super::types;
use crate::format::{Chunker, FileWriter, NO_SUCH_CODEC, Options, Ordered, Output, Writer};
use crate::parquet::SPARK_VERSION;

const STRIPE_ROWS: usize = 1 << 19;
/// Before encoding.
const STRIPE_BYTES: usize = 64 << 20;
/// Tells readers that the faults of Java's early writers are absent.
const WRITER_VERSION: u32 = 6;

#[derive(Clone)]
pub(super) struct OrcWriter {
    fields: Arc<[Field]>,
    codec: Codec,
    ending: &'static str,
}

impl OrcWriter {
    pub fn new(fields: &[Field], options: &Options) -> Result<Self> {
        if options.get("orc.encrypt").is_some() {
            return Err(Error::unsupported("encrypting ORC files"));
        }
        let setting = options.get_or_setting("orc.compress", "spark.sql.orc.compression.codec");
        let name = options.get("compression").or(setting).unwrap_or("zstd");
        let (codec, ending) = match name.to_lowercase().as_str() {
            "none" | "uncompressed" => (Codec::None, ""),
            "lz4" => (Codec::Lz4, ".lz4"),
            "snappy" => (Codec::Snappy, ".snappy"),
            "zlib" => (Codec::Zlib, ".zlib"),
            "zstd" => (Codec::Zstd, ".zstd"),
            "lzo" | "brotli" => return Err(Error::unsupported(format_args!("the codec {name} in ORC"))),
            _ => {
                return Err(NO_SUCH_CODEC.error(format!("ORC has no codec {name}; use none, lz4, snappy, zlib, zstd.")));
            }
        };
        Ok(Self { fields: fields.into(), codec, ending })
    }
}

impl Writer for OrcWriter {
    fn extension(&self) -> String {
        format!("{}.orc", self.ending)
    }

    fn create(&self, mut output: Output, threads: usize) -> Result<Box<dyn FileWriter>> {
        output.append(MAGIC.as_bytes())?;
        let mut types = Vec::new();
        types::flatten(&DataType::Struct(self.fields.clone()), &mut types)?;
        let footer = Footer {
            header_length: output.position(),
            statistics: vec![Statistics::default(); types.len()],
            types,
            metadata: vec![Pair { key: SPARK_VERSION.0.into(), value: SPARK_VERSION.1.into() }],
            calendar: HYBRID_CALENDAR,
            software: concat!("Fulmen ", env!("CARGO_PKG_VERSION")).into(),
            ..Footer::default()
        };
        let (chunker, encoding) = (Chunker::new(STRIPE_ROWS, STRIPE_BYTES), Ordered::new(threads));
        Ok(Box::new(OrcFile { writer: self.clone(), output, footer, chunker, encoding }))
    }
}

struct OrcFile {
    writer: OrcWriter,
    output: Output,
    footer: Footer,
    chunker: Chunker,
    encoding: Ordered<Stripe>,
}

impl OrcFile {
    /// The work of encoding the buffered rows.
    fn stripe(&mut self) -> impl FnOnce() -> Result<Stripe> + Send + use<> {
        let (writer, batches) = (self.writer.clone(), self.chunker.take());
        move || stripe::encode(&batches, &writer.fields, writer.codec)
    }

    fn append(&mut self, stripes: Vec<Stripe>) -> Result<()> {
        for stripe in stripes.into_iter().filter(|stripe| stripe.rows > 0) {
            self.footer.stripes.push(StripeInformation {
                offset: self.output.position(),
                index_length: 0,
                data_length: stripe.data_length as u64,
                footer_length: (stripe.bytes.len() - stripe.data_length) as u64,
                rows: stripe.rows as u64,
            });
            self.footer.rows += stripe.rows as u64;
            for (total, own) in self.footer.statistics.iter_mut().zip(stripe.statistics) {
                *total = Statistics { values: total.values + own.values, has_null: total.has_null || own.has_null };
            }
            self.output.append(&stripe.bytes)?;
        }
        Ok(())
    }
}

impl FileWriter for OrcFile {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if !self.chunker.push(batch) {
            return Ok(());
        }
        let job = self.stripe();
        let done = self.encoding.push(job)?;
        self.append(done)
    }

    fn buffered_bytes(&self) -> usize {
        self.chunker.bytes() + self.encoding.len() * STRIPE_BYTES / 2 + self.output.buffered_bytes()
    }

    fn flush(&mut self) -> Result<()> {
        let job = self.stripe();
        let done = self.encoding.drain(job)?;
        self.append(done)
    }

    fn finish(mut self: Box<Self>) -> Result<Output> {
        self.flush()?;
        self.footer.content_length = self.output.position();
        let mut tail = Vec::new();
        self.writer.codec.compress(&self.footer.encode_to_vec(), &mut tail).map_err(Error::internal)?;
        let postscript = PostScript {
            footer_length: tail.len() as u64,
            codec: self.writer.codec.into(),
            block_size: Some(BLOCK_BYTES as u64),
            version: vec![0, 12],
            metadata_length: 0,
            writer_version: WRITER_VERSION,
            magic: MAGIC.into(),
        };
        tail.extend(postscript.encode_to_vec());
        tail.push(postscript.encoded_len() as u8);
        self.output.append(&tail)?;
        Ok(self.output)
    }
}
