//! Strings and binaries as their lengths and bytes, each distinct one only once if there are few.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::DataType;
use fulmen_common::Result;

use super::bytes::{Input, malformed, put_compressible, put_length};
use super::integers;
use crate::OrFulmen;
use crate::kernels::{Repeats, view_of, views_of};

const VIEW_BYTES: usize = size_of::<u128>();

pub(super) fn put(column: &ArrayRef, compress: bool, out: &mut Vec<u8>) -> Result<()> {
    let ((views, buffers), repeats) = (views_of(column).ok_or_else(malformed)?, Repeats::of(column));
    out.push(repeats.is_some().into());
    let Some(Repeats { firsts, codes }) = repeats else { return put_values(views, buffers, compress, out) };
    integers::put_all(&codes, out);
    put_length(firsts.len(), out)?;
    put_values(&firsts.iter().map(|&row| views[row as usize]).collect::<Vec<_>>(), buffers, compress, out)
}

fn put_values(views: &[u128], buffers: &[Buffer], compress: bool, out: &mut Vec<u8>) -> Result<()> {
    integers::put(views, |view| (view as u32).into(), out);
    put_compressible(compress, out, |out| {
        let mut end = out.len();
        out.resize(end + views.iter().map(|&view| view as u32 as usize).sum::<usize>() + VIEW_BYTES, 0);
        for &view in views {
            let length = view as u32 as usize;
            if view as u32 <= MAX_INLINE_VIEW_LEN {
                // A copy of fixed size is no call, and the next value overwrites its excess.
                out[end..end + VIEW_BYTES].copy_from_slice(&(view >> 32).to_le_bytes());
            } else {
                let ByteView { buffer_index, offset, .. } = view.into();
                out[end..end + length].copy_from_slice(&buffers[buffer_index as usize][offset as usize..][..length]);
            }
            end += length;
        }
        out.truncate(end);
        Ok(())
    })
}

pub(super) fn get(input: &mut Input, rows: usize, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
    let codes = input.flag()?.then(|| integers::get(input, rows, |code| code as u16)).transpose()?;
    let count = if codes.is_some() { input.length()? } else { rows };
    let lengths = integers::get(input, count, |length| length as u32)?;
    let bytes = input.compressible()?;
    if lengths.iter().map(|&length| u64::from(length)).sum::<u64>() != bytes.len() as u64 {
        return Err(malformed());
    }
    let is_text = bytes.is_ascii() || {
        let mut end = 0;
        simdutf8::basic::from_utf8(&bytes).is_ok_and(|text| {
            lengths.iter().all(|&length| {
                end += length as usize;
                text.is_char_boundary(end)
            })
        })
    };
    let mut end = 0;
    let view = |&length: &u32| {
        end += length;
        view_of(&bytes, end - length, length)
    };
    let mut views: Vec<u128> = lengths.iter().map(view).collect();
    if let Some(codes) = codes {
        views = codes.iter().map(|&code| views.get(usize::from(code)).copied().unwrap_or(0)).collect();
    }
    let any_long = lengths.iter().any(|&length| length > MAX_INLINE_VIEW_LEN);
    let buffers = if any_long { vec![Buffer::from_vec(bytes)] } else { Vec::new() };
    // SAFETY: each view is empty or was made from its own stretch of the one buffer, and there are `rows` of them.
    let binaries = unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, nulls) };
    Ok(match data_type {
        // SAFETY: the bytes are UTF-8, and no value ends within a character.
        DataType::Utf8View if is_text => Arc::new(unsafe { binaries.to_string_view_unchecked() }),
        DataType::Utf8View => Arc::new(binaries.to_string_view().or_fulmen()?),
        _ => Arc::new(binaries),
    })
}
