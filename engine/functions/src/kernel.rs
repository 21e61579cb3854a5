//! What a scalar kernel is given.

use std::cell::Cell;
use std::fmt;
use std::ops::Deref;

use arrow::array::ArrayRef;
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::kernels::{Batch, Zone, broadcast};
use fulmen_plan::{EvalMode, Expr, Function, ScalarKernel};

use crate::higher_order::PreparedLambda;
use crate::prepared::{Prepared, Slot};

/// The most bytes that a function which can enlarge its input without bound may make for one batch.
const MAX_GENERATED_BYTES: usize = 1 << 30;

pub type Kernel = dyn Fn(&Invocation) -> Result<ArrayRef> + Send + Sync;

/// A batch of arguments, with what the plan says about the call.
pub struct Invocation<'a> {
    batch: Batch<'a>,
    pub name: &'a str,
    pub types: &'a [DataType],
    pub mode: EvalMode,
    /// The session's zone if an argument or the result is a `TIMESTAMP`, and otherwise UTC.
    pub zone: Zone,
    pub lambdas: &'a [PreparedLambda],
    generated_bytes: Cell<usize>,
    literals: &'a [Option<Slot>],
}

impl<'a> Deref for Invocation<'a> {
    type Target = Batch<'a>;

    fn deref(&self) -> &Batch<'a> {
        &self.batch
    }
}

impl Invocation<'_> {
    /// The arguments, each with a value for every row.
    pub fn columns(&self) -> Result<Vec<ArrayRef>> {
        self.args.iter().map(|arg| broadcast(arg, self.rows)).collect()
    }

    /// Keeps what a kernel makes of an argument's values, such as a compiled pattern.
    pub fn prepared<T>(&self, index: usize) -> Prepared<'_, T> {
        let is_constant = self.args.get(index).is_some_and(|arg| arg.len() == 1);
        Prepared::new(self.literals.get(index).and_then(Option::as_ref), is_constant)
    }

    /// The scale of an argument, which is zero unless it is a decimal.
    pub fn scale(&self, index: usize) -> u8 {
        if let Some(DataType::Decimal(_, scale)) = self.types.get(index) { *scale } else { 0 }
    }

    /// Call this before making a value whose size an argument decides.
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.generated_bytes.set(self.generated_bytes.get().saturating_add(bytes));
        if self.generated_bytes.get() > MAX_GENERATED_BYTES {
            return Err(Error::unsupported(format_args!("over 1 GiB of results from `{}` in one batch", self.name)));
        }
        Ok(())
    }
}

/// A kernel, bound to one call in a plan.
pub struct BoundKernel {
    kernel: &'static Kernel,
    function: Function,
    types: Vec<DataType>,
    result: DataType,
    zone: Zone,
    lambdas: Vec<PreparedLambda>,
    /// A slot for each argument that is a literal.
    literals: Vec<Option<Slot>>,
}

impl BoundKernel {
    pub fn new(kernel: &'static Kernel, function: &Function, args: &[Expr], result: &DataType) -> Result<Self> {
        Ok(Self {
            kernel,
            function: function.clone(),
            types: args.iter().map(|arg| arg.data_type.clone()).collect(),
            result: result.clone(),
            lambdas: function.lambdas.iter().map(PreparedLambda::new).collect::<Result<_>>()?,
            literals: args.iter().map(|arg| arg.as_literal().map(|_| Slot::new())).collect(),
            zone: Zone::of(function.time_zone.as_deref())?,
        })
    }
}

impl fmt::Debug for BoundKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function.name)
    }
}

impl ScalarKernel for BoundKernel {
    fn invoke(&self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        if rows == 0 {
            return Ok(arrow::array::new_empty_array(&to_arrow(&self.result)));
        }
        (self.kernel)(&Invocation {
            batch: Batch { args, rows, result: &self.result },
            name: &self.function.name,
            types: &self.types,
            mode: self.function.mode,
            zone: self.zone,
            lambdas: &self.lambdas,
            generated_bytes: Cell::new(0),
            literals: &self.literals,
        })
    }
}
