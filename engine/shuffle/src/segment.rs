//! One encoded batch: the unit that is stored, checksummed and sent.

use std::collections::HashMap;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::read_record_batch;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow::ipc::{CompressionType, root_as_message};
use arrow_flight::FlightData;
use bytes::Bytes;

/// An Arrow IPC record batch message. Its schema is in the plan.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub header: Bytes,
    pub body: Bytes,
    pub checksum: u32,
}

impl Segment {
    pub fn len(&self) -> usize {
        self.header.len() + self.body.len()
    }

    pub fn is_intact(&self) -> bool {
        checksum(&self.header, &self.body) == self.checksum
    }

    pub fn into_flight(self) -> FlightData {
        let app_metadata = Bytes::copy_from_slice(&self.checksum.to_le_bytes());
        FlightData { flight_descriptor: None, data_header: self.header, data_body: self.body, app_metadata }
    }

    pub fn from_flight(data: FlightData) -> Self {
        let checksum = data.app_metadata.first_chunk().copied().map_or(0, u32::from_le_bytes);
        Self { header: data.data_header, body: data.data_body, checksum }
    }
}

fn checksum(header: &[u8], body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(header);
    hasher.update(body);
    hasher.finalize()
}

pub(crate) struct Encoder {
    options: IpcWriteOptions,
    context: IpcWriteContext,
}

impl Encoder {
    pub fn new(compress: bool) -> Result<Self, ArrowError> {
        let options =
            IpcWriteOptions::default().try_with_compression(compress.then_some(CompressionType::LZ4_FRAME))?;
        Ok(Self { options, context: IpcWriteContext::default() })
    }

    pub fn encode(&mut self, batch: &RecordBatch) -> Result<Segment, ArrowError> {
        // No Spark type is held as a dictionary, so there is only the batch's own message.
        let mut dictionaries = DictionaryTracker::new(true);
        let (_, message) =
            IpcDataGenerator::default().encode(batch, &mut dictionaries, &self.options, &mut self.context)?;
        let checksum = checksum(&message.ipc_message, &message.arrow_data);
        Ok(Segment { header: message.ipc_message.into(), body: message.arrow_data.into(), checksum })
    }
}

/// Decodes some of the stored columns; the others are not even decompressed.
pub(crate) struct Decoder {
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
        let message = root_as_message(&segment.header).map_err(|error| ArrowError::IpcError(error.to_string()))?;
        let header = message.header_as_record_batch().ok_or_else(|| ArrowError::IpcError("not a batch".into()))?;
        let body = Buffer::from(segment.body);
        let batch = read_record_batch(
            &body,
            header,
            self.stored.clone(),
            &HashMap::new(),
            Some(&self.read),
            &message.version(),
        )?;
        let columns = self.places.iter().map(|place| batch.column(*place).clone()).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(self.output.clone(), columns, &options)
    }
}
