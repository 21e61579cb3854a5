//! One encoded batch: the unit that is spilled, shuffled, checksummed and sent.

use std::collections::HashMap;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::RecordBatchDecoder;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow::ipc::{CompressionType, MetadataVersion, root_as_message};
use bytes::Bytes;

use crate::compact::compact_batch;

/// What the widest value needs, so that a body is read in place.
const ALIGNMENT: usize = 16;

/// An Arrow IPC record batch message. Its schema is kept elsewhere.
#[derive(Clone, Debug)]
pub struct Segment {
    pub header: Bytes,
    pub body: Bytes,
    pub checksum: u32,
}

impl Segment {
    pub fn len(&self) -> usize {
        self.header.len() + self.body.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_intact(&self) -> bool {
        checksum(&self.header, &self.body) == self.checksum
    }
}

/// Makes a value of a type that Arrow does not export.
fn default_argument<Owner, Argument: Default>(_method: fn(Owner, Argument) -> Owner) -> Argument {
    Argument::default()
}

pub(crate) fn checksum(header: &[u8], body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(header);
    hasher.update(body);
    hasher.finalize()
}

pub struct Encoder {
    options: IpcWriteOptions,
    context: IpcWriteContext,
}

impl Encoder {
    pub fn new(compress: bool) -> Result<Self, ArrowError> {
        let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?
            .try_with_compression(compress.then_some(CompressionType::LZ4_FRAME))?;
        Ok(Self { options, context: IpcWriteContext::default() })
    }

    /// Leaves out the bytes that views keep alive but do not show.
    pub fn encode(&mut self, batch: &RecordBatch) -> Result<Segment, ArrowError> {
        // No Spark type is held as a dictionary, so there is only the batch's own message.
        let (batch, mut dictionaries) = (compact_batch(batch)?, DictionaryTracker::new(true));
        let (_, message) =
            IpcDataGenerator::default().encode(&batch, &mut dictionaries, &self.options, &mut self.context)?;
        let checksum = checksum(&message.ipc_message, &message.arrow_data);
        Ok(Segment { header: message.ipc_message.into(), body: message.arrow_data.into(), checksum })
    }
}

/// Decodes some of the stored columns; the others are not even decompressed.
pub struct Decoder {
    stored: SchemaRef,
    output: SchemaRef,
    /// The stored columns that are read, ascending.
    read: Vec<usize>,
    /// The place in `read` of each output column.
    places: Vec<usize>,
}

impl Decoder {
    pub fn new(stored: SchemaRef, projection: &[usize], output: SchemaRef) -> Self {
        let mut read = projection.to_vec();
        read.sort_unstable();
        read.dedup();
        let places = projection.iter().map(|column| read.partition_point(|other| other < column)).collect();
        Self { stored, output, read, places }
    }

    pub fn decode(&self, segment: Segment) -> Result<RecordBatch, ArrowError> {
        self.read(segment, false)
    }

    /// As [`Self::decode`], without validating offsets and text.
    ///
    /// # Safety
    /// An [`Encoder`] must have made the segment from a batch of the stored schema.
    pub unsafe fn decode_trusted(&self, segment: Segment) -> Result<RecordBatch, ArrowError> {
        self.read(segment, true)
    }

    fn read(&self, segment: Segment, is_trusted: bool) -> Result<RecordBatch, ArrowError> {
        let message = root_as_message(&segment.header).map_err(|error| ArrowError::IpcError(error.to_string()))?;
        let header = message.header_as_record_batch().ok_or_else(|| ArrowError::IpcError("not a batch".into()))?;
        let (body, dictionaries, version) = (Buffer::from(segment.body), HashMap::new(), message.version());
        let mut skips_validation = default_argument(RecordBatchDecoder::with_skip_validation);
        // SAFETY: only `decode_trusted` sets it, whose caller vouches for the bytes.
        unsafe { skips_validation.set(is_trusted) };
        let batch = RecordBatchDecoder::try_new(&body, header, self.stored.clone(), &dictionaries, &version)?
            .with_projection(Some(&self.read))
            .with_skip_validation(skips_validation)
            .read_record_batch()?;
        let columns = self.places.iter().map(|place| batch.column(*place).clone()).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(self.output.clone(), columns, &options)
    }
}
