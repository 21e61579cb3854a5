//! `min`, `max` and `first`, which keep one of a group's values.

use std::borrow::{Borrow, Cow};
use std::mem::take;

use fulmen_common::Result;

use super::accumulator::{Accumulator, Groups};
use crate::simd::{collect, min_max};
use crate::vector::{Flat, Values, Vector, float_order};

#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Min,
    Max,
    First { ignore_nulls: bool },
}

/// A value as a group holds it.
pub trait Held: Clone + Default + Send {
    /// The same value as a vector lends it.
    type Lent<'a>: Copy;

    fn lend(flat: &Flat) -> Result<Cow<'_, [Self::Lent<'_>]>>;
    fn as_lent(&self) -> Self::Lent<'_>;
    fn set(&mut self, value: Self::Lent<'_>);
    fn is_less(left: Self::Lent<'_>, right: Self::Lent<'_>) -> bool;
    fn into_values(all: Vec<Self>) -> Values;

    fn heap_bytes(&self) -> usize {
        0
    }
}

macro_rules! held_number {
    ($number:ty, $lend:expr, $order:expr, $values:expr) => {
        impl Held for $number {
            type Lent<'a> = Self;

            fn lend(flat: &Flat) -> Result<Cow<'_, [Self]>> {
                $lend(flat).map(Cow::from)
            }

            fn as_lent(&self) -> Self {
                *self
            }

            fn set(&mut self, value: Self) {
                *self = value;
            }

            fn is_less(left: Self, right: Self) -> bool {
                $order(left) < $order(right)
            }

            fn into_values(all: Vec<Self>) -> Values {
                $values(all.into())
            }
        }
    };
}
held_number!(i64, Flat::ints, std::convert::identity, Values::Int);
held_number!(i128, Flat::wides, std::convert::identity, Values::decimals);
held_number!(f64, Flat::floats, float_order, Values::Float);

impl Held for Vec<u8> {
    type Lent<'a> = &'a [u8];

    fn lend(flat: &Flat) -> Result<Cow<'_, [&[u8]]>> {
        Ok(collect(flat.text()?.iter()).into())
    }

    fn as_lent(&self) -> &[u8] {
        self
    }

    fn set(&mut self, value: &[u8]) {
        value.clone_into(self);
    }

    fn is_less(left: &[u8], right: &[u8]) -> bool {
        left < right
    }

    fn into_values(all: Vec<Self>) -> Values {
        Values::Text(all.iter().map(Borrow::borrow).collect())
    }

    fn heap_bytes(&self) -> usize {
        self.capacity()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Empty,
    /// The first value was null.
    Null,
    Value,
}

pub struct Pick<T> {
    choice: Choice,
    values: Vec<T>,
    slots: Vec<Slot>,
}

impl<T: Held> Pick<T> {
    pub fn new(choice: Choice) -> Self {
        Self { choice, values: Vec::new(), slots: Vec::new() }
    }

    /// Offers the `counted` rows, or all, to their groups.
    fn offer(&mut self, groups: Groups, input: &Flat, counted: Option<&[bool]>) -> Result<()> {
        self.grow(groups.total)?;
        let (values, held, slots) = (T::lend(input)?, &mut self.values[..], &mut self.slots[..]);
        let mut offer_if = |wins: fn(T::Lent<'_>, T::Lent<'_>) -> bool| {
            groups.for_each(counted, |row, group| {
                if slots[group] == Slot::Empty || wins(values[row], held[group].as_lent()) {
                    held[group].set(values[row]);
                    slots[group] = if input.is_valid(row) { Slot::Value } else { Slot::Null };
                }
            });
        };
        match self.choice {
            Choice::Min => offer_if(T::is_less),
            Choice::Max => offer_if(|value, held| T::is_less(held, value)),
            Choice::First { .. } => offer_if(|_, _| false),
        }
        Ok(())
    }

    fn keeps_nulls(&self) -> bool {
        self.choice == Choice::First { ignore_nulls: false }
    }
}

impl<T: Held> Accumulator for Pick<T> {
    fn grow(&mut self, total: usize) -> Result<()> {
        self.values.resize(total, T::default());
        self.slots.resize(total, Slot::Empty);
        Ok(())
    }

    fn update(&mut self, groups: Groups, args: &[Vector]) -> Result<()> {
        let input = args[0].flat();
        if let (None, Values::Int(values), Choice::Min | Choice::Max) = (groups.ids, &input.values, self.choice) {
            let extremes = min_max(values, input.valid.as_deref()).map_or_else(Vec::new, |(min, max)| vec![min, max]);
            return self.offer(Groups { rows: extremes.len(), ..groups }, &Flat::from_ints(extremes), None);
        }
        self.offer(groups, &input, input.valid.as_deref().filter(|_| !self.keeps_nulls()))
    }

    fn merge(&mut self, groups: Groups, state: &[Vector]) -> Result<()> {
        match state {
            [values, filled] => self.offer(groups, &values.flat(), filled.valid().as_deref()),
            _ => self.update(groups, state),
        }
    }

    fn state(&mut self) -> Result<Vec<Vector>> {
        let filled = self.keeps_nulls().then(|| {
            let filled = collect(self.slots.iter().map(|&slot| slot != Slot::Empty));
            Flat::from_flags(&filled, Some(filled.clone())).into()
        });
        Ok([self.finish()?].into_iter().chain(filled).collect())
    }

    fn finish(&mut self) -> Result<Vector> {
        let valid = collect(take(&mut self.slots).into_iter().map(|slot| slot == Slot::Value));
        Ok(Flat::new(T::into_values(take(&mut self.values)), Some(valid)).into())
    }

    fn carry(&mut self, starts_run: &[bool]) -> Result<()> {
        for group in (1..self.values.len()).filter(|&group| !starts_run[group]) {
            let (before, own) = (self.values[group - 1].as_lent(), self.values[group].as_lent());
            let own_wins = match self.choice {
                Choice::Min => T::is_less(own, before),
                Choice::Max => T::is_less(before, own),
                Choice::First { .. } => false,
            };
            if self.slots[group - 1] != Slot::Empty && (self.slots[group] == Slot::Empty || !own_wins) {
                (self.values[group], self.slots[group]) = (self.values[group - 1].clone(), self.slots[group - 1]);
            }
        }
        Ok(())
    }

    fn size(&self) -> usize {
        const SAMPLE: usize = 16;
        let step = (self.values.len() / SAMPLE).max(1);
        let heap = self.values.iter().step_by(step).map(Held::heap_bytes).sum::<usize>() * step;
        size_of_val(&self.values[..]) + self.slots.len() + heap
    }
}
