//! Joining vectors end to end.

use std::sync::Arc;

use arrow::array::Array;
use fulmen_common::{Error, Result};
use fulmen_plan::OrFulmen;
use hashbrown::HashMap;

use super::{Batch, Flat, Span, Text, Values, Vector};
use crate::simd::extend;

impl Vector {
    /// Keeps codes wherever that is smaller than copying values. There must be at least one piece.
    pub fn concat(pieces: &[&Self]) -> Result<Self> {
        let [first, rest @ ..] = pieces else { return Err(Error::internal("No vectors to concatenate.")) };
        if rest.is_empty() {
            return Ok((*first).clone());
        }
        let rows = pieces.iter().map(|piece| piece.len()).sum();
        let one_base = pieces.iter().all(|piece| piece.codes.is_some() && Arc::ptr_eq(&piece.base, &first.base));
        if one_base {
            let codes: Vec<&[u32]> = pieces.iter().flat_map(|piece| &piece.codes).map(|codes| &codes[..]).collect();
            return Ok(Self::coded(first.base.clone(), codes.concat()));
        }
        if let Some(coded) = concat_dictionaries(pieces, rows)? {
            return Ok(coded);
        }
        let flats: Vec<_> = pieces.iter().map(|piece| piece.flat()).collect();
        Ok(concat_flats(&flats, rows)?.into())
    }
}

fn concat_dictionaries(pieces: &[&Vector], rows: usize) -> Result<Option<Vector>> {
    if !pieces.iter().any(|piece| piece.is_shared_text()) {
        return Ok(None);
    }
    let (mut offsets, mut bases, mut entries) = (HashMap::new(), Vec::new(), 0);
    for piece in pieces {
        offsets.entry(Arc::as_ptr(&piece.base)).or_insert_with(|| {
            bases.push(piece.base.clone());
            entries += piece.base.len();
            (entries - piece.base.len()) as u32
        });
    }
    if entries * 2 > rows {
        return Ok(None);
    }
    let mut codes = Vec::with_capacity(rows);
    for piece in pieces {
        let offset = offsets[&Arc::as_ptr(&piece.base)];
        match &piece.codes {
            Some(own) => extend(&mut codes, own.iter().map(|code| code + offset)),
            None => codes.extend(offset..offset + piece.len() as u32),
        }
    }
    Ok(Some(Vector::coded(concat_flats(&bases, entries)?.into_shared(), codes)))
}

fn concat_flats(flats: &[Arc<Flat>], rows: usize) -> Result<Flat> {
    let any_wide = flats.iter().any(|flat| matches!(flat.values, Values::Wide(_)));
    let values = match &flats[0].values {
        Values::Int(_) if !any_wide => Values::Int(each(flats, Flat::ints)?.concat()),
        Values::Int(_) | Values::Wide(_) => Values::Wide(each(flats, Flat::wides)?.concat()),
        Values::Float(_) => Values::Float(each(flats, Flat::floats)?.concat()),
        Values::Text(_) => Values::Text(concat_text(&each(flats, Flat::text)?, rows)),
        Values::Opaque(first) => {
            let arrays = each(flats, |flat| flat.to_arrow(first.data_type()))?;
            let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
            Values::Opaque(arrow::compute::concat(&arrays).or_fulmen()?)
        }
    };
    let valid = flats.iter().any(|flat| flat.valid.is_some()).then(|| {
        let mut valid = Vec::with_capacity(rows);
        for flat in flats {
            match &flat.valid {
                Some(own) => valid.extend_from_slice(own),
                None => valid.resize(valid.len() + flat.len(), true),
            }
        }
        valid
    });
    Ok(Flat::new(values, valid))
}

fn each<'a, T>(flats: &'a [Arc<Flat>], view: impl Fn(&'a Flat) -> Result<T>) -> Result<Vec<T>> {
    flats.iter().map(|flat| view(flat)).collect()
}

fn concat_text(texts: &[&Text], rows: usize) -> Text {
    let mut spans = Vec::with_capacity(rows);
    if texts.iter().all(|text| Arc::ptr_eq(&text.bytes, &texts[0].bytes)) {
        texts.iter().for_each(|text| spans.extend_from_slice(&text.spans));
        return texts[0].with_spans(spans);
    }
    let mut bytes = Vec::with_capacity(texts.iter().map(|text| text.used_bytes()).sum());
    for text in texts {
        let extent = |(from, to): (usize, usize), span: &Span| (from.min(span.start), to.max(span.end));
        let (from, to) = text.spans.iter().fold((text.bytes.len(), 0), extent);
        if to <= from || text.used_bytes() * 2 < to - from {
            extend(&mut spans, text.iter().map(|value| Span::append(&mut bytes, value)));
        } else {
            let offset = Span::append(&mut bytes, &text.bytes[from..to]).start;
            let moved = |span: &Span| Span { start: span.start - from + offset, end: span.end - from + offset };
            extend(&mut spans, text.spans.iter().map(moved));
        }
    }
    Text { spans, bytes: Arc::new(bytes) }
}

impl Batch {
    /// For each column, the first that is the very same vector in all the batches, as a key often is.
    pub fn originals<'a>(batches: impl IntoIterator<Item = &'a Self, IntoIter: Clone>) -> Vec<usize> {
        let batches = batches.into_iter();
        let identity = |vector: &Vector| (Arc::as_ptr(&vector.base), vector.codes.as_ref().map(Arc::as_ptr));
        let mut firsts = HashMap::new();
        let original = |(column, vector)| {
            let first: usize = *firsts.entry(identity(vector)).or_insert(column);
            let is_same = |batch: &Self| identity(&batch.columns[first]) == identity(&batch.columns[column]);
            if first < column && batches.clone().all(is_same) { first } else { column }
        };
        batches.clone().take(1).flat_map(|batch| &batch.columns).enumerate().map(original).collect()
    }

    /// No batches give one without columns.
    pub fn concat(batches: &[Self]) -> Result<Self> {
        let pieces = |column: usize| batches.iter().map(|batch| &batch.columns[column]).collect::<Vec<_>>();
        let rows = batches.iter().map(|batch| batch.rows).sum();
        Self::of_originals(&Self::originals(batches), rows, |column| Vector::concat(&pieces(column)))
    }

    /// Makes only the columns that are their own [originals](Self::originals). The others repeat those.
    pub fn of_originals(originals: &[usize], rows: usize, make: impl Fn(usize) -> Result<Vector>) -> Result<Self> {
        let mut columns: Vec<Vector> = Vec::with_capacity(originals.len());
        for &original in originals {
            columns.push(columns.get(original).cloned().map_or_else(|| make(original), Ok)?);
        }
        Ok(Self::new(columns, rows))
    }
}
