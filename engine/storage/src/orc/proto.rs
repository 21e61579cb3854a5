//! The parts of ORC's footers that Fulmen writes, or needs and `orc-rust` keeps to itself.

use prost::{Enumeration, Message};

pub const MAGIC: &str = "ORC";
pub const HYBRID_CALENDAR: u32 = 1;
pub const PROLEPTIC_CALENDAR: u32 = 2;

#[derive(Message)]
pub struct PostScript {
    #[prost(uint64, required, tag = "1")]
    pub footer_length: u64,
    #[prost(enumeration = "Codec", required, tag = "2")]
    pub codec: i32,
    #[prost(uint64, optional, tag = "3")]
    pub block_size: Option<u64>,
    #[prost(uint32, repeated, tag = "4")]
    pub version: Vec<u32>,
    #[prost(uint64, required, tag = "5")]
    pub metadata_length: u64,
    #[prost(uint32, required, tag = "6")]
    pub writer_version: u32,
    #[prost(string, required, tag = "8000")]
    pub magic: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Codec {
    None = 0,
    Zlib = 1,
    Snappy = 2,
    Lz4 = 4,
    Zstd = 5,
}

#[derive(Message)]
pub struct Footer {
    #[prost(uint64, required, tag = "1")]
    pub header_length: u64,
    #[prost(uint64, required, tag = "2")]
    pub content_length: u64,
    #[prost(message, repeated, tag = "3")]
    pub stripes: Vec<StripeInformation>,
    #[prost(message, repeated, tag = "4")]
    pub types: Vec<Type>,
    #[prost(message, repeated, tag = "5")]
    pub metadata: Vec<Pair>,
    #[prost(uint64, required, tag = "6")]
    pub rows: u64,
    #[prost(message, repeated, tag = "7")]
    pub statistics: Vec<Statistics>,
    #[prost(uint32, required, tag = "8")]
    pub row_index_stride: u32,
    #[prost(bytes = "vec", optional, tag = "10")]
    pub encryption: Option<Vec<u8>>,
    #[prost(uint32, required, tag = "11")]
    pub calendar: u32,
    #[prost(string, required, tag = "12")]
    pub software: String,
}

#[derive(Message)]
pub struct StripeInformation {
    #[prost(uint64, required, tag = "1")]
    pub offset: u64,
    #[prost(uint64, required, tag = "2")]
    pub index_length: u64,
    #[prost(uint64, required, tag = "3")]
    pub data_length: u64,
    #[prost(uint64, required, tag = "4")]
    pub footer_length: u64,
    #[prost(uint64, required, tag = "5")]
    pub rows: u64,
}

/// A file's types are listed parents first, and a column is known by its place in that list.
#[derive(Clone, Message)]
pub struct Type {
    #[prost(enumeration = "Kind", required, tag = "1")]
    pub kind: i32,
    #[prost(uint32, repeated, tag = "2")]
    pub children: Vec<u32>,
    #[prost(string, repeated, tag = "3")]
    pub names: Vec<String>,
    #[prost(uint32, optional, tag = "5")]
    pub precision: Option<u32>,
    #[prost(uint32, optional, tag = "6")]
    pub scale: Option<u32>,
    #[prost(message, repeated, tag = "7")]
    pub attributes: Vec<Pair>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Kind {
    Boolean = 0,
    Byte = 1,
    Short = 2,
    Int = 3,
    Long = 4,
    Float = 5,
    Double = 6,
    String = 7,
    Binary = 8,
    Timestamp = 9,
    List = 10,
    Map = 11,
    Struct = 12,
    Union = 13,
    Decimal = 14,
    Date = 15,
    Varchar = 16,
    Char = 17,
    Instant = 18,
}

#[derive(Clone, Message)]
pub struct Pair {
    #[prost(string, required, tag = "1")]
    pub key: String,
    #[prost(bytes = "vec", required, tag = "2")]
    pub value: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct Statistics {
    #[prost(uint64, required, tag = "1")]
    pub values: u64,
    #[prost(bool, required, tag = "10")]
    pub has_null: bool,
}

#[derive(Message)]
pub struct StripeFooter {
    /// In the order in which they are stored.
    #[prost(message, repeated, tag = "1")]
    pub streams: Vec<Stream>,
    #[prost(message, repeated, tag = "2")]
    pub columns: Vec<ColumnEncoding>,
    #[prost(string, optional, tag = "3")]
    pub time_zone: Option<String>,
}

#[derive(Message)]
pub struct Stream {
    #[prost(enumeration = "StreamKind", required, tag = "1")]
    pub kind: i32,
    #[prost(uint32, required, tag = "2")]
    pub column: u32,
    #[prost(uint64, required, tag = "3")]
    pub length: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum StreamKind {
    Present = 0,
    Data = 1,
    Length = 2,
    Dictionary = 3,
    Secondary = 5,
}

#[derive(Message)]
pub struct ColumnEncoding {
    #[prost(enumeration = "Encoding", required, tag = "1")]
    pub kind: i32,
    #[prost(uint32, optional, tag = "2")]
    pub dictionary_size: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Encoding {
    Direct = 0,
    DirectV2 = 2,
    DictionaryV2 = 3,
}
