//! Builds arrays of strings and binary values: by writing them all into one buffer, or as slices of an argument.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, NullBufferBuilder, make_view};
use arrow::buffer::{Buffer, NullBuffer};
use fulmen_common::{DataType, Error, Result};

use super::{Arguments, Batch};

/// The longest value that a view holds itself.
const MAX_INLINE: usize = 12;
const MAX_BYTES: usize = i32::MAX as usize;

/// The values written so far. A kernel appends the current one.
#[derive(Debug, Default)]
pub struct Bytes(Vec<u8>);

impl Bytes {
    #[inline]
    pub fn push_str(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    #[inline]
    pub fn push_char(&mut self, character: char) {
        match u8::try_from(character) {
            Ok(ascii @ ..0x80) => self.0.push(ascii),
            _ => self.push_str(character.encode_utf8(&mut [0; 4])),
        }
    }

    pub fn push_display(&mut self, value: impl fmt::Display) {
        // Appending cannot fail.
        let _ = fmt::Write::write_fmt(self, format_args!("{value}"));
    }

    #[inline]
    pub fn push_repeated(&mut self, byte: u8, count: usize) {
        self.0.resize(self.0.len() + count, byte);
    }
}

impl Deref for Bytes {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Bytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

impl fmt::Write for Bytes {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push_str(text);
        Ok(())
    }
}

/// Values that are written one after another.
#[derive(Debug)]
pub struct Writer {
    pub bytes: Bytes,
    /// Where each value starts, and where the last one ends.
    offsets: Vec<u32>,
    nulls: NullBufferBuilder,
}

impl Writer {
    pub fn new(rows: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { bytes: Bytes(Vec::with_capacity(rows * 16 + 16)), offsets, nulls: NullBufferBuilder::new(rows) }
    }

    /// How many values have been ended.
    pub fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Ends the current value, or drops its bytes and makes it null.
    #[inline]
    pub fn end(&mut self, is_valid: bool) -> Result<()> {
        if !is_valid {
            self.bytes.truncate(self.offsets[self.offsets.len() - 1] as usize);
        }
        if self.bytes.len() > MAX_BYTES {
            return Err(Error::unsupported("over 2 GiB of strings in one batch"));
        }
        self.offsets.push(self.bytes.len() as u32);
        self.nulls.append(is_valid);
        Ok(())
    }

    /// An array of binary values or of strings, which must be valid UTF-8.
    pub fn finish(mut self, data_type: &DataType) -> Result<ArrayRef> {
        let mut bytes = self.bytes.0;
        if data_type.is_string() {
            let is_valid = bytes.is_ascii()
                || simdutf8::basic::from_utf8(&bytes)
                    .is_ok_and(|text| self.offsets.iter().all(|&offset| text.is_char_boundary(offset as usize)));
            if !is_valid {
                return Err(Error::internal("A kernel wrote a string that is not UTF-8"));
            }
        }
        // With this padding, every view is made from one load of a fixed size.
        bytes.extend_from_slice(&[0; 16]);
        let mut any_long = false;
        let view = |ends: &[u32]| {
            let (start, length) = (ends[0], ends[1] - ends[0]);
            any_long |= length as usize > MAX_INLINE;
            view_of(&bytes, start, length)
        };
        let views = self.offsets.windows(2).map(view).collect();
        let buffers = if any_long { vec![Buffer::from_vec(bytes)] } else { Vec::new() };
        // SAFETY: each view is of bytes in the one buffer, and those of strings were validated above.
        Ok(unsafe { view_array(views, buffers, self.nulls.finish(), data_type.is_string()) })
    }
}

/// The view of some of the bytes of an array's first buffer.
#[inline(always)]
pub fn view_of(bytes: &[u8], start: u32, length: u32) -> u128 {
    let rest = &bytes[start as usize..];
    match rest.first_chunk().map(|&head| u128::from_le_bytes(head)) {
        None => make_view(&rest[..length as usize], 0, start),
        Some(head) if length as usize > MAX_INLINE => {
            u128::from(length) | u128::from(head as u32) << 32 | u128::from(start) << 96
        }
        Some(head) => u128::from(length) | (head & ((1 << (8 * length)) - 1)) << 32,
    }
}

/// # Safety
/// The views must be valid for the buffers, and be of UTF-8 if `is_string`.
unsafe fn view_array(views: Vec<u128>, buffers: Vec<Buffer>, nulls: Option<NullBuffer>, is_string: bool) -> ArrayRef {
    // SAFETY: the caller's promise.
    unsafe {
        let binary = BinaryViewArray::new_unchecked(views.into(), buffers, nulls);
        if is_string { Arc::new(binary.to_string_view_unchecked()) } else { Arc::new(binary) }
    }
}

/// Values that are parts of an array's values, and share its buffers.
#[derive(Debug)]
pub struct Slicer<'a> {
    source_views: &'a [u128],
    buffers: &'a [Buffer],
    is_string: bool,
    views: Vec<u128>,
    nulls: NullBufferBuilder,
    /// The long values that turned out not to lie in the source.
    others: Vec<u8>,
}

impl<'a> Slicer<'a> {
    pub fn new(source: &'a dyn Array, rows: usize) -> Result<Self> {
        let (source_views, buffers, is_string) = match (source.as_string_view_opt(), source.as_binary_view_opt()) {
            (Some(strings), _) => (&**strings.views(), strings.data_buffers(), true),
            (_, Some(binary)) => (&**binary.views(), binary.data_buffers(), false),
            _ => return Err(Error::internal(format_args!("Cannot slice an array of type {}", source.data_type()))),
        };
        let (views, nulls) = (Vec::with_capacity(rows), NullBufferBuilder::new(rows));
        Ok(Self { source_views, buffers, is_string, views, nulls, others: Vec::new() })
    }

    pub fn count(&self) -> usize {
        self.views.len()
    }

    /// Adds a part of the source's value in `row`. Any other text is copied.
    #[inline]
    pub fn push(&mut self, row: usize, part: Option<&str>) {
        self.push_view(row, part.map(str::as_bytes));
    }

    #[inline]
    fn push_view(&mut self, row: usize, part: Option<&[u8]>) {
        self.nulls.append(part.is_some());
        let part = part.unwrap_or_default();
        let (buffer, offset) = if part.len() <= MAX_INLINE { (0, 0) } else { self.locate(row, part) };
        self.views.push(make_view(part, buffer as u32, offset as u32));
    }

    #[inline]
    fn locate(&mut self, row: usize, part: &[u8]) -> (usize, usize) {
        let index = (self.source_views[row.min(self.source_views.len() - 1)] >> 64) as u32 as usize;
        if let Some(buffer) = self.buffers.get(index)
            && let Some(offset) = part.as_ptr().addr().checked_sub(buffer.as_ptr().addr())
            && offset + part.len() <= buffer.len().min(MAX_BYTES)
        {
            return (index, offset);
        }
        self.others.extend_from_slice(part);
        (self.buffers.len(), self.others.len() - part.len())
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        if self.others.len() > MAX_BYTES {
            return Err(Error::unsupported("over 2 GiB of strings in one batch"));
        }
        let mut buffers = self.buffers.to_vec();
        if !self.others.is_empty() {
            buffers.push(Buffer::from_vec(self.others));
        }
        // SAFETY: `locate` checked where each part lies, and a string array is only given parts that are `str`.
        Ok(unsafe { view_array(self.views, buffers, self.nulls.finish(), self.is_string) })
    }
}

impl<'a> Batch<'a> {
    /// As [`Self::map`], for a function that appends its string or binary result.
    pub fn write<A: Arguments<'a>>(&self, mut function: impl FnMut(A, &mut Bytes)) -> Result<ArrayRef> {
        self.try_write(|args, output| {
            function(args, output);
            Ok(Some(()))
        })
    }

    /// As [`Self::write`], for a function that may fail or give null.
    pub fn try_write<A: Arguments<'a>>(
        &self,
        mut function: impl FnMut(A, &mut Bytes) -> Result<Option<()>>,
    ) -> Result<ArrayRef> {
        let readers = A::readers(self)?;
        self.write_rows(|row, output| A::get(&readers, row).map_or(Ok(None), |args| function(args, output)))
    }

    /// As [`Self::generate`], for a function that appends its result.
    pub fn write_rows(&self, mut function: impl FnMut(usize, &mut Bytes) -> Result<Option<()>>) -> Result<ArrayRef> {
        let mut writer = Writer::new(self.rows);
        for row in 0..self.rows {
            let written = function(row, &mut writer.bytes)?;
            writer.end(written.is_some())?;
        }
        writer.finish(self.result)
    }

    /// As [`Self::try_map`], for a function that gives a part of its first argument, which is then not copied.
    pub fn slice<A: Arguments<'a>>(&self, mut function: impl FnMut(A) -> Result<Option<&'a str>>) -> Result<ArrayRef> {
        let (readers, mut slicer) = (A::readers(self)?, Slicer::new(self.arg(0)?, self.rows)?);
        for row in 0..self.rows {
            slicer.push(row, A::get(&readers, row).map_or(Ok(None), &mut function)?);
        }
        slicer.finish()
    }
}
