//! Runs a Rust closure over the rows of Arrow arrays, so that a kernel states only what it does to one row.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanArray, NullBufferBuilder,
    StringViewArray, StringViewBuilder, UInt32Array, make_array, new_empty_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, IntervalMonthDayNano};
use fulmen_common::{DataType, Error, Result};

use crate::arrow_types::to_arrow;
use crate::{OrFulmen, Value, scalar};

/// The arguments of one call of a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    /// Each has `rows` values, or one value that holds for every row.
    pub args: &'a [ArrayRef],
    pub rows: usize,
    pub result: &'a DataType,
}

impl<'a> Batch<'a> {
    /// Applies `function` to each row that has no null among the arguments that it takes. Other rows give null.
    pub fn map<A: Arguments<'a>, O: Output>(&self, mut function: impl FnMut(A) -> O) -> Result<ArrayRef> {
        self.try_map(move |args| Ok(Some(function(args))))
    }

    /// As [`Self::map`], for a function that may fail or give null.
    pub fn try_map<A: Arguments<'a>, O: Output>(
        &self,
        mut function: impl FnMut(A) -> Result<Option<O>>,
    ) -> Result<ArrayRef> {
        let readers = A::readers(self)?;
        self.generate(move |row| match A::get(&readers, row) {
            Some(args) => function(args),
            None => Ok(None),
        })
    }

    /// Makes the result from a function of the row number.
    #[inline]
    pub fn generate<O: Output>(&self, mut function: impl FnMut(usize) -> Result<Option<O>>) -> Result<ArrayRef> {
        let mut builder = O::builder(self.rows);
        for row in 0..self.rows {
            O::push(&mut builder, function(row)?);
        }
        O::finish(builder, self.result)
    }

    pub fn arg(&self, index: usize) -> Result<&'a ArrayRef> {
        self.args.get(index).ok_or_else(|| Error::internal(format_args!("A kernel lacks argument {index}")))
    }

    pub fn reader<I: Input<'a>>(&self, index: usize) -> Result<Reader<'a, I>> {
        let array = self.arg(index)?;
        let mask = if array.len() == 1 { 0 } else { usize::MAX };
        Ok(Reader { source: I::open(array)?, nulls: array.logical_nulls(), mask })
    }

    /// An argument's value, if one that is not null holds for every row.
    pub fn constant<I: Input<'a>>(&self, index: usize) -> Result<Option<I>> {
        Ok(if self.arg(index)?.len() == 1 { self.reader(index)?.get(0) } else { None })
    }

    /// As [`Self::map`] on one argument of fixed width, for a function that is cheap and takes any value: it also runs
    /// under nulls, so that the loop has no branch.
    pub fn map_all<I: ArrowNativeType, O: ArrowNativeType>(&self, function: impl Fn(I) -> O) -> Result<ArrayRef> {
        let input = broadcast(self.arg(0)?, self.rows)?;
        primitive_array(
            primitive_values(&input)?.iter().map(|&value| function(value)).collect(),
            self.nulls(),
            self.result,
        )
    }

    /// As [`Self::map_all`], on two arguments.
    pub fn zip_all<A: ArrowNativeType, B: ArrowNativeType, O: ArrowNativeType>(
        &self,
        mut function: impl FnMut(A, B) -> O,
    ) -> Result<ArrayRef> {
        let (left, right) = (primitive_values(self.arg(0)?)?, primitive_values(self.arg(1)?)?);
        let values = match (&*left, &*right) {
            (&[left], &[right]) => vec![function(left, right); self.rows],
            (&[left], right) => right.iter().map(|&right| function(left, right)).collect(),
            (left, &[right]) => left.iter().map(|&left| function(left, right)).collect(),
            (left, right) => left.iter().zip(right).map(|(&left, &right)| function(left, right)).collect(),
        };
        primitive_array(values, self.nulls(), self.result)
    }

    /// Readers of the arguments from `first` on.
    pub fn readers<I: Input<'a>>(&self, first: usize) -> Result<Vec<Reader<'a, I>>> {
        (first..self.args.len()).map(|index| self.reader(index)).collect()
    }

    /// The rows in which any argument is null.
    pub fn nulls(&self) -> Option<NullBuffer> {
        self.args.iter().fold(None, |all, array| match array.logical_nulls() {
            Some(nulls) if nulls.null_count() == 0 => all,
            Some(nulls) if nulls.len() != self.rows => Some(NullBuffer::new_null(self.rows)),
            nulls => NullBuffer::union(all.as_ref(), nulls.as_ref()),
        })
    }
}

/// Repeats an array of one value for `rows` rows. Longer arrays stay as they are.
pub fn broadcast(array: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    match rows {
        _ if array.len() == rows => Ok(array.clone()),
        0 => Ok(new_empty_array(array.data_type())),
        _ => take(array, &UInt32Array::from_value(0, rows), None).or_fulmen(),
    }
}

/// The values of a fixed-width array of any logical type. Null rows hold arbitrary values.
pub fn primitive_values<T: ArrowNativeType>(array: &dyn Array) -> Result<ScalarBuffer<T>> {
    let data = array.to_data();
    match data.buffers() {
        [buffer] if data.data_type().primitive_width() == Some(size_of::<T>()) => {
            Ok(ScalarBuffer::new(buffer.clone(), data.offset(), data.len()))
        }
        _ => Err(unexpected(array)),
    }
}

/// An array of any fixed-width type whose values are `T`.
pub fn primitive_array<T: ArrowNativeType>(
    values: Vec<T>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let arrow = to_arrow(data_type);
    if arrow.primitive_width() != Some(size_of::<T>()) {
        return Err(Error::internal(format_args!("A kernel made values of the wrong width for {data_type}")));
    }
    let data = ArrayData::builder(arrow).len(values.len()).add_buffer(Buffer::from_vec(values)).nulls(nulls);
    Ok(make_array(data.build().or_fulmen()?))
}

fn unexpected(array: &dyn Array) -> Error {
    Error::internal(format_args!("A kernel was given an array of type {}", array.data_type()))
}

/// Reads one argument.
pub struct Reader<'a, I: Input<'a>> {
    source: I::Source,
    nulls: Option<NullBuffer>,
    /// Zero for an argument with one value.
    mask: usize,
}

impl<'a, I: Input<'a>> Reader<'a, I> {
    #[inline]
    pub fn get(&self, row: usize) -> Option<I> {
        let row = row & self.mask;
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| I::read(&self.source, row))
    }
}

/// A Rust type as which an array's values can be read.
pub trait Input<'a>: Sized {
    type Source;
    fn open(array: &'a dyn Array) -> Result<Self::Source>;
    fn read(source: &Self::Source, row: usize) -> Self;
}

/// A Rust type from which an array can be built.
pub trait Output: Sized {
    type Builder;
    fn builder(rows: usize) -> Self::Builder;
    fn push(builder: &mut Self::Builder, value: Option<Self>);
    fn finish(builder: Self::Builder, data_type: &DataType) -> Result<ArrayRef>;
}

/// An [`Input`], or a tuple of them, for a kernel's first arguments.
pub trait Arguments<'a>: Sized {
    type Readers;
    fn readers(batch: &Batch<'a>) -> Result<Self::Readers>;
    fn get(readers: &Self::Readers, row: usize) -> Option<Self>;
}

impl<'a, I: Input<'a>> Arguments<'a> for I {
    type Readers = Reader<'a, I>;

    fn readers(batch: &Batch<'a>) -> Result<Self::Readers> {
        batch.reader(0)
    }

    #[inline]
    fn get(reader: &Self::Readers, row: usize) -> Option<Self> {
        reader.get(row)
    }
}

macro_rules! tuple_arguments {
    ($(($($input:ident $index:tt),+))*) => {$(
        impl<'a, $($input: Input<'a>),+> Arguments<'a> for ($($input,)+) {
            type Readers = ($(Reader<'a, $input>,)+);

            fn readers(batch: &Batch<'a>) -> Result<Self::Readers> {
                Ok(($(batch.reader($index)?,)+))
            }

            #[inline]
            fn get(readers: &Self::Readers, row: usize) -> Option<Self> {
                Some(($(readers.$index.get(row)?,)+))
            }
        }
    )*};
}

tuple_arguments! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

macro_rules! primitives {
    ($($native:ty),*) => {$(
        impl Input<'_> for $native {
            type Source = ScalarBuffer<Self>;

            fn open(array: &dyn Array) -> Result<Self::Source> {
                primitive_values(array)
            }

            #[inline]
            fn read(source: &Self::Source, row: usize) -> Self {
                source[row]
            }
        }

        impl Output for $native {
            type Builder = (Vec<Self>, NullBufferBuilder);

            fn builder(rows: usize) -> Self::Builder {
                (Vec::with_capacity(rows), NullBufferBuilder::new(rows))
            }

            #[inline]
            fn push((values, nulls): &mut Self::Builder, value: Option<Self>) {
                nulls.append(value.is_some());
                values.push(value.unwrap_or_default());
            }

            fn finish((values, mut nulls): Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
                primitive_array(values, nulls.finish(), data_type)
            }
        }
    )*};
}

primitives!(i8, i16, i32, i64, i128, f32, f64, IntervalMonthDayNano);

macro_rules! downcast_inputs {
    ($($input:ty: $array:ty, $downcast:ident;)*) => {$(
        impl<'a> Input<'a> for $input {
            type Source = &'a $array;

            fn open(array: &'a dyn Array) -> Result<Self::Source> {
                array.$downcast().ok_or_else(|| unexpected(array))
            }

            #[inline]
            fn read(source: &Self::Source, row: usize) -> Self {
                source.value(row)
            }
        }
    )*};
}

downcast_inputs! {
    bool: BooleanArray, as_boolean_opt;
    &'a str: StringViewArray, as_string_view_opt;
}

/// Reads strings as well as binary values.
impl<'a> Input<'a> for &'a [u8] {
    type Source = std::result::Result<&'a BinaryViewArray, &'a StringViewArray>;

    fn open(array: &'a dyn Array) -> Result<Self::Source> {
        array.as_binary_view_opt().map(Ok).or(array.as_string_view_opt().map(Err)).ok_or_else(|| unexpected(array))
    }

    #[inline]
    fn read(source: &Self::Source, row: usize) -> Self {
        match *source {
            Ok(binary) => binary.value(row),
            Err(strings) => strings.value(row).as_bytes(),
        }
    }
}

/// Reads any type, slowly.
impl Input<'_> for Value {
    type Source = Vec<Value>;

    fn open(array: &dyn Array) -> Result<Self::Source> {
        (0..array.len()).map(|row| scalar::read(array, row)).collect()
    }

    fn read(source: &Self::Source, row: usize) -> Self {
        source[row].clone()
    }
}

impl Output for Value {
    type Builder = Vec<Value>;

    fn builder(rows: usize) -> Self::Builder {
        Vec::with_capacity(rows)
    }

    fn push(builder: &mut Self::Builder, value: Option<Self>) {
        builder.push(value.unwrap_or(Value::Null));
    }

    fn finish(builder: Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
        scalar::to_array(&builder, data_type)
    }
}

impl Output for bool {
    type Builder = (Vec<bool>, NullBufferBuilder);

    fn builder(rows: usize) -> Self::Builder {
        (Vec::with_capacity(rows), NullBufferBuilder::new(rows))
    }

    #[inline]
    fn push((values, nulls): &mut Self::Builder, value: Option<Self>) {
        nulls.append(value.is_some());
        values.push(value.unwrap_or_default());
    }

    fn finish((values, mut nulls): Self::Builder, _: &DataType) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(values.len(), |row| values[row]), nulls.finish())))
    }
}

macro_rules! view_outputs {
    ($($output:ty: $builder:ty),*) => {$(
        impl Output for $output {
            type Builder = $builder;

            fn builder(rows: usize) -> Self::Builder {
                <$builder>::with_capacity(rows)
            }

            #[inline]
            fn push(builder: &mut Self::Builder, value: Option<Self>) {
                builder.append_option(value);
            }

            fn finish(mut builder: Self::Builder, _: &DataType) -> Result<ArrayRef> {
                Ok(Arc::new(builder.finish()))
            }
        }
    )*};
}

view_outputs! {
    &str: StringViewBuilder, String: StringViewBuilder, Cow<'_, str>: StringViewBuilder,
    &[u8]: BinaryViewBuilder, Vec<u8>: BinaryViewBuilder
}
