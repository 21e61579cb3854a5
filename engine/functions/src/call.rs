//! A call that is being typed.

use fulmen_common::{DataType, Error, Result};
use fulmen_plan::{EvalMode, Expr, ExprKind, Function, Value};

use crate::coercion::{self, Param};
use crate::errors::{mismatch, quoted};
use crate::{Typer, fold};

/// The most nodes in an argument that a rewrite may repeat. Without a limit, nesting would double them each time.
const MAX_REPEATED_NODES: usize = 20_000;

/// What a kernel does besides mapping values to values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behaviour {
    /// Null if and only if an argument is; never fails.
    Total,
    /// Also null for some other arguments.
    Partial,
    /// Some arguments raise an error in ANSI mode, and otherwise give null.
    Checked,
    /// Some arguments raise an error, except in the `try_` form, which gives null.
    Failing,
    /// Decides itself what null arguments mean.
    HandlesNulls { nullable: bool, fallible: bool },
}

#[derive(Clone)]
pub struct Call<'a> {
    pub typer: &'a Typer,
    /// The name that the user chose, in lower case.
    pub name: &'static str,
    pub args: Vec<Expr>,
    pub mode: EvalMode,
}

impl<'a> Call<'a> {
    pub fn new(typer: &'a Typer, name: &'static str, args: Vec<Expr>) -> Self {
        Self { typer, name, args, mode: if name.starts_with("try_") { EvalMode::Try } else { typer.mode() } }
    }

    /// The same call with other arguments.
    pub fn with(&self, args: impl Into<Vec<Expr>>) -> Self {
        Self { args: args.into(), ..*self }
    }

    pub fn data_type(&self, index: usize) -> &DataType {
        self.args.get(index).map_or(&DataType::Null, |arg| &arg.data_type)
    }

    pub fn types(&self) -> impl Iterator<Item = &DataType> {
        self.args.iter().map(|arg| &arg.data_type)
    }

    /// Moves the arguments out.
    pub fn take<const N: usize>(&mut self) -> Result<[Expr; N]> {
        let args = std::mem::take(&mut self.args);
        args.try_into().map_err(|_| Error::internal(format_args!("`{}` has the wrong arity", self.name)))
    }

    /// Casts the arguments to the parameters, the last of which repeats, and adds the defaults of missing ones.
    pub fn expecting(mut self, params: &[Param]) -> Result<Self> {
        for (index, param) in params.iter().chain(params.last().into_iter().cycle()).take(self.args.len()).enumerate() {
            let target = param.target(self.typer, self.data_type(index));
            self.convert(index, &target.ok_or_else(|| self.unexpected(index, param))?);
        }
        for param in params.iter().skip(self.args.len()) {
            if let Param::Optional(default) = param {
                self.args.push(default.clone());
            }
        }
        Ok(self)
    }

    pub fn convert(&mut self, index: usize, to: &DataType) {
        let arg = std::mem::replace(&mut self.args[index], Expr::null(DataType::Null));
        // These give null also for a string that is no number.
        let tries = matches!(self.name, "try_add" | "try_subtract" | "try_multiply" | "try_divide" | "try_mod");
        self.args[index] = match tries && arg.data_type.is_string() && to.is_numeric() {
            true => coercion::cast_in(self.typer, arg, to, EvalMode::Try),
            false => self.typer.coerce(arg, to),
        };
    }

    /// Casts the arguments at these positions to their wider type, and returns it.
    pub fn unify(&mut self, positions: impl Iterator<Item = usize> + Clone, mix_strings: bool) -> Result<DataType> {
        self.share_collation(positions.clone())?;
        let types = || positions.clone().map(|index| self.data_type(index));
        let wider = coercion::wider_of_all(self.typer, types(), mix_strings).ok_or_else(|| {
            mismatch(
                "DATA_DIFF_TYPES",
                format!("`{}` needs values of one type, but got {}.", self.name, quoted(types())),
            )
        })?;
        positions.for_each(|index| self.convert(index, &wider));
        Ok(wider)
    }

    pub fn unexpected(&self, index: usize, expected: impl std::fmt::Display) -> Error {
        let (name, got) = (self.name, quoted([self.data_type(index)]));
        mismatch(
            "UNEXPECTED_INPUT_TYPE",
            format!("Argument {} of `{name}` must be {expected}, but is {got}.", index + 1),
        )
    }

    /// Fails unless values of an argument's type can be compared.
    pub fn require_order(&self, index: usize) -> Result<()> {
        if coercion::is_orderable(self.data_type(index)) {
            return Ok(());
        }
        let message = format!("`{}` cannot compare values of type {}.", self.name, quoted([self.data_type(index)]));
        Err(mismatch("INVALID_ORDERING_TYPE", message))
    }

    /// The value of an argument that must be constant.
    pub fn constant(&self, index: usize) -> Result<Value> {
        let message = || format!("Argument {} of `{}` must be a constant.", index + 1, self.name);
        fold(&self.args[index])?.ok_or_else(|| mismatch("NON_FOLDABLE_INPUT", message()))
    }

    /// A second copy of an argument.
    pub fn repeat(&self, index: usize) -> Result<Expr> {
        let mut nodes = 0;
        self.args[index].visit(&mut |_| nodes += 1);
        if nodes > MAX_REPEATED_NODES {
            return Err(Error::unsupported(format_args!("an argument of `{}` this large", self.name)));
        }
        Ok(self.args[index].clone())
    }

    /// The call of a kernel with the arguments as they are.
    pub fn finish(self, kernel: &str, result: DataType, behaviour: Behaviour) -> Expr {
        let any_nullable = self.args.iter().any(|arg| arg.nullable);
        let (nullable, fallible) = match behaviour {
            Behaviour::Total => (any_nullable, false),
            Behaviour::Partial => (true, false),
            Behaviour::Checked => (any_nullable || self.mode != EvalMode::Ansi, self.mode == EvalMode::Ansi),
            Behaviour::Failing => (any_nullable || self.mode == EvalMode::Try, self.mode != EvalMode::Try),
            Behaviour::HandlesNulls { nullable, fallible } => (nullable, fallible),
        };
        let zoned = self.types().chain([&result]).any(coercion::has_timestamps);
        let function = Function {
            lambdas: Vec::new(),
            name: kernel.into(),
            mode: if behaviour == Behaviour::Failing && fallible { EvalMode::Ansi } else { self.mode },
            time_zone: zoned.then(|| self.typer.time_zone.clone()),
            deterministic: true,
            propagates_null: !matches!(behaviour, Behaviour::HandlesNulls { .. }),
            fallible,
        };
        Expr::new(ExprKind::Call { function, args: self.args }, result, nullable)
    }
}

pub fn int(value: i32) -> Expr {
    Expr::literal(Value::Integer(value.into()), DataType::Int)
}

pub fn string(value: &str) -> Expr {
    Expr::literal(Value::String(value.into()), DataType::String)
}

/// A small whole number as a literal of a numeric type; of scale zero if that is a decimal.
pub fn number(value: i8, data_type: &DataType) -> Expr {
    match data_type {
        DataType::Decimal(..) => Expr::literal(Value::Decimal(value.into()), DataType::Decimal(3, 0)),
        DataType::Float | DataType::Double => Expr::literal(Value::float(value.into()), data_type.clone()),
        _ => Expr::literal(Value::Integer(value.into()), data_type.clone()),
    }
}

/// The expression, declared nullable.
pub fn nullable(expr: Expr) -> Expr {
    Expr { nullable: true, ..expr }
}

/// `IF`, on values of one type.
pub fn choose(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
    let (data_type, nullable) = (then.data_type.clone(), then.nullable || otherwise.nullable);
    Expr::new(ExprKind::Case { branches: vec![(condition, then)], otherwise: otherwise.into() }, data_type, nullable)
}
