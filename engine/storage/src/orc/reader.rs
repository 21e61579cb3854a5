//! Reads the stripes that begin in a range of a file.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field as ArrowField, Schema, SchemaRef};
use bytes::Bytes;
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::new_batch;
use orc_rust::array_decoder::NaiveStripeDecoder;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::{FileMetadata, read_metadata};
use orc_rust::schema::RootDataType;
use orc_rust::stripe::Stripe;
use prost::Message;

use super::codec::BLOCK_BYTES;
use super::convert::Converter;
use super::proto::{Codec, Encoding, Footer, Kind, PROLEPTIC_CALENDAR, PostScript, StreamKind, StripeFooter};
use super::{lengths, types};
use crate::decode;
use crate::format::{BATCH_ROWS, Batches, InputFile, Options, Reader};

/// One request for this much of an object's end usually holds all its footers.
const TAIL_BYTES: u64 = 256 << 10;
/// The header of a block cannot count further.
const LARGEST_BLOCK_BYTES: u64 = 1 << 23;

const MAX_STRIPE_VALUES: u64 = 1 << 30;

/// A file whose footer has been checked, so that it is safe to give to `orc-rust`.
pub(super) struct Tail {
    input: InputFile,
    codec: Codec,
    block_size: usize,
    footer: Footer,
}

impl Tail {
    pub fn read(input: &InputFile) -> Result<Self> {
        let size = input.file().size;
        let tail = size.saturating_sub(TAIL_BYTES)..size;
        let input = if input.holds(&tail) { input.opened()? } else { input.fetching(vec![tail], true)? };
        let malformed = || input.error("it is not an ORC file, or its footer is corrupt");
        let before = |end: u64, length: u64| input.read_range(end.checked_sub(length).ok_or_else(malformed)?..end);
        let length = u64::from(before(size, 1)?[0]);
        let postscript = PostScript::decode(before(size - 1, length)?).map_err(|_| malformed())?;
        let block_size = postscript.block_size.unwrap_or(BLOCK_BYTES as u64);
        if block_size > LARGEST_BLOCK_BYTES
            || postscript.metadata_length.saturating_add(postscript.footer_length) >= size - length
        {
            return Err(malformed());
        }
        let stored = before(size - 1 - length, postscript.footer_length)?;
        let codec = match Codec::try_from(postscript.codec) {
            Ok(codec) => codec,
            Err(_) if postscript.magic == "ORC" => {
                return Err(Error::unsupported(format_args!("LZO or Brotli, as in {}", input.url())));
            }
            Err(_) => return Err(malformed()),
        };
        let plain = codec.decompress(&stored, block_size as usize).map_err(|_| malformed())?;
        let footer =
            Footer::decode(&plain[..]).ok().filter(|footer| types::are_valid(&footer.types)).ok_or_else(malformed)?;
        if footer.encryption.is_some() {
            return Err(Error::unsupported(format_args!("encrypted columns, as in {}", input.url())));
        }
        Ok(Self { input, codec, block_size: block_size as usize, footer })
    }

    pub fn fields(&self) -> Result<Vec<Field>> {
        match types::of_column(&self.footer.types, 0)?.0 {
            DataType::Struct(fields) => Ok(fields.to_vec()),
            _ => Err(Error::internal("The root of an ORC file is not a struct")),
        }
    }
}

pub(super) struct OrcReader {
    /// Each with its position among the table's fields.
    wanted: Vec<(usize, Field)>,
    schema: SchemaRef,
    case_sensitive: bool,
    is_positional: bool,
}

impl OrcReader {
    pub fn new(fields: &[Field], wanted: &[usize], options: &Options) -> Self {
        let wanted: Vec<_> = wanted.iter().map(|&index| (index, fields[index].clone())).collect();
        let output = wanted.iter().map(|(_, field)| ArrowField::new(&*field.name, to_arrow(&field.data_type), true));
        let schema = Arc::new(Schema::new(output.collect::<Vec<_>>()));
        let is_positional =
            options.hadoop("orc.force.positional.evolution").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        Self { wanted, schema, case_sensitive: options.case_sensitive(), is_positional }
    }
}

impl Reader for OrcReader {
    fn is_splittable(&self, _: &InputFile) -> bool {
        true
    }

    fn read(&self, input: &InputFile, range: Range<u64>) -> Result<Batches> {
        let tail = Tail::read(input)?;
        let all = tail.footer.stripes.iter().enumerate();
        let stripes: Vec<_> =
            all.filter(|(_, stripe)| range.contains(&stripe.offset)).map(|(index, _)| index).collect();
        let is_hybrid = tail.footer.calendar != PROLEPTIC_CALENDAR;
        let converter = Converter { input: tail.input.clone(), case_sensitive: self.case_sensitive, is_hybrid };
        let root = &tail.footer.types[0];
        // Hive did not store the names of columns.
        let is_positional = self.is_positional || root.names.iter().all(|name| name.starts_with("_col"));
        let locate = |(index, field): &(usize, Field)| match is_positional {
            true => Ok(root.children.get(*index).copied()),
            false => Ok(converter.find(root.names.iter().map(String::as_str), field)?.map(|at| root.children[at])),
        };
        let located: Vec<Option<u32>> = self.wanted.iter().map(locate).collect::<Result<_>>()?;
        let mut columns: Vec<_> = located.iter().flatten().copied().collect();
        columns.sort_unstable();
        let (stored, decoded): (Vec<_>, Vec<_>) =
            columns.iter().map(|&column| types::of_column(&tail.footer.types, column)).collect::<Result<_>>()?;
        let decoded =
            decoded.into_iter().enumerate().map(|(index, arrow)| ArrowField::new(index.to_string(), arrow, true));
        let metadata = decode(&tail.input, || read_metadata(&mut Source(tail.input.clone())))?;
        let mask = ProjectionMask::roots(metadata.root_data_type(), columns.iter().map(|&column| column as usize));
        let source = |(column, (_, field)): (&Option<u32>, &(usize, Field))| {
            (column.map(|column| columns.partition_point(|&other| other < column)), field.clone())
        };
        let mut reader = StripeReader {
            projected: metadata.root_data_type().project(&mask),
            decoded: Arc::new(Schema::new(decoded.collect::<Vec<_>>())),
            sources: located.iter().zip(&self.wanted).map(source).collect(),
            schema: self.schema.clone(),
            stripes: stripes.into_iter(),
            current: None,
            tail,
            metadata,
            stored,
            converter,
        };
        Ok(Box::new(std::iter::from_fn(move || reader.next().transpose())))
    }
}

struct StripeReader {
    tail: Tail,
    metadata: FileMetadata,
    projected: RootDataType,
    /// The Spark types and the decoded schema of the file's columns that are read.
    stored: Vec<DataType>,
    decoded: SchemaRef,
    /// Each output field, with its index among those if the file has it.
    sources: Vec<(Option<usize>, Field)>,
    schema: SchemaRef,
    converter: Converter,
    stripes: std::vec::IntoIter<usize>,
    current: Option<Box<dyn Iterator<Item = orc_rust::error::Result<RecordBatch>> + Send>>,
}

impl StripeReader {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let decoder = &mut self.current;
            if let Some(batch) = decode(&self.tail.input, || decoder.as_mut().and_then(Iterator::next).transpose())? {
                return self.convert(&batch).map(Some);
            }
            let Some(index) = self.stripes.next() else { return Ok(None) };
            let (mut source, info) = (Source(self.fetch(index)?), &self.metadata.stripe_metadatas()[index]);
            self.current = Some(Box::new(decode(&self.tail.input, || {
                let stripe = Stripe::new(&mut source, &self.metadata, &self.projected, info)?;
                NaiveStripeDecoder::new(stripe, self.decoded.clone(), BATCH_ROWS)
            })?));
        }
    }

    /// The file, with the wanted streams of a stripe on their way.
    fn fetch(&self, index: usize) -> Result<InputFile> {
        let Tail { input, codec, block_size, footer } = &self.tail;
        let stripe = &footer.stripes[index];
        let start = stripe.offset.saturating_add(stripe.index_length).saturating_add(stripe.data_length);
        let end = start.saturating_add(stripe.footer_length);
        let plain =
            codec.decompress(&input.read_range(start..end)?, *block_size).map_err(|cause| input.error(cause))?;
        let layout = StripeFooter::decode(&plain[..]).map_err(|cause| input.error(cause))?;
        if let Some(zone) = layout.time_zone.filter(|zone| zone.parse::<chrono_tz::Tz>().is_err()) {
            return Err(Error::unsupported(format_args!("the writer's time zone {zone} of {}", input.url())));
        }
        let (mut streams, mut position) = (Vec::new(), stripe.offset);
        for stream in &layout.streams {
            let range = position..position.saturating_add(stream.length);
            position = range.end;
            streams.extend(self.projected.contains_column_index(stream.column as usize).then_some((stream, range)));
        }
        let ranges = streams.iter().map(|(_, range)| range.clone()).chain(std::iter::once(start..end)).collect();
        let input = if input.holds(&(stripe.offset..end)) { input.clone() } else { input.fetching(ranges, true)? };
        for (stream, range) in streams.into_iter().filter(|(stream, _)| stream.kind == i32::from(StreamKind::Length)) {
            let (Some(own), Some(encoding)) =
                (footer.types.get(stream.column as usize), layout.columns.get(stream.column as usize))
            else {
                return Err(input.error("a stream belongs to no column"));
            };
            let values = match own.kind() {
                Kind::List | Kind::Map => {
                    let plain =
                        codec.decompress(&input.read_range(range)?, *block_size).map_err(|cause| input.error(cause))?;
                    lengths::total(&plain, encoding.kind >= Encoding::DirectV2.into())
                }
                _ => Some(encoding.dictionary_size().into()),
            };
            if values.is_none_or(|values| values > MAX_STRIPE_VALUES) {
                return Err(input.error("a column's lengths are corrupt, or one stripe holds over 2^30 of its values"));
            }
        }
        Ok(input)
    }

    fn convert(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |(source, field): &(Option<usize>, Field)| match *source {
            Some(index) => {
                self.converter.convert(batch.column(index), &self.stored[index], &field.data_type, &field.name)
            }
            None => fulmen_plan::absent::array(field, batch.num_rows()),
        };
        let columns = self.sources.iter().map(column).collect::<Result<_>>()?;
        new_batch(&self.schema, columns, batch.num_rows())
    }
}

struct Source(InputFile);

impl ChunkReader for Source {
    type T = Box<dyn Read + Send>;

    fn len(&self) -> u64 {
        self.0.file().size
    }

    fn get_read(&self, start: u64) -> io::Result<Self::T> {
        self.0.stream(start).map_err(io::Error::other)
    }

    fn get_bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        let end = start.checked_add(length).filter(|&end| end <= self.len()).ok_or(io::ErrorKind::UnexpectedEof)?;
        self.0.read_range(start..end).map_err(io::Error::other)
    }
}
