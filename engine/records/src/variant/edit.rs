//! Copies a variant with one change.

use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, Error, Result};
use fulmen_plan::kernels::variant::{Builder, DUPLICATE_KEY, Item};

use super::path::{Path, Step};

pub const MISMATCH: Condition = Condition::new("VARIANT_PATH_TYPE_MISMATCH", "22023", Runtime);
/// The most nulls that fill the gap before a new element.
const MAX_GAP: usize = 1 << 24;

#[derive(Clone, Copy)]
pub enum Edit<'a> {
    /// Adds a field or an element, and whatever is missing above it.
    Insert(Item<'a>),
    /// Replaces a value. One that is missing is added if the flag is set.
    Set(Item<'a>, bool),
    /// Adds an element to the array at the path.
    Append(Item<'a>),
    Delete,
}

impl Edit<'_> {
    pub fn apply(self, item: Item, path: &Path, builder: &mut Builder) -> Result<()> {
        Editor { edit: self, path, builder }.copy(item, &path.steps)
    }
}

struct Editor<'a> {
    edit: Edit<'a>,
    path: &'a Path,
    builder: &'a mut Builder,
}

impl Editor<'_> {
    #[recursive::recursive]
    fn copy(&mut self, item: Item, steps: &[Step]) -> Result<()> {
        let (members, target) = match (item, steps.first(), self.edit) {
            (Item::Object(members), Some(Step::Key(key)), _) => (members, members.position(key)),
            (Item::Array(members), Some(&Step::Index(index)), _) => {
                (members, Some(index).filter(|&it| it < members.count))
            }
            (Item::Array(members), None, Edit::Append(_)) => (members, None),
            (_, None, Edit::Set(value, _)) => return self.builder.push(value),
            (_, _, Edit::Delete) => return self.builder.push(item),
            _ => return Err(MISMATCH.error(format!("The path '{}' meets a value of another kind.", self.path.text))),
        };
        let (open, is_object) = (self.builder.open(), matches!(item, Item::Object(_)));
        for index in 0..members.count {
            let (member, is_last_step) = (members.value(index)?.item()?, target == Some(index) && steps.len() == 1);
            match self.edit {
                Edit::Delete if is_last_step => continue,
                Edit::Insert(_) if is_last_step && is_object => {
                    return Err(
                        DUPLICATE_KEY.error(format!("The variant already has a value at '{}'.", self.path.text))
                    );
                }
                Edit::Insert(value) if is_last_step => {
                    self.builder.element();
                    self.builder.push(value)?;
                }
                _ => {}
            }
            if is_object {
                self.builder.key(members.key(index)?)
            } else {
                self.builder.element()
            }
            if target == Some(index) && !(is_last_step && matches!(self.edit, Edit::Insert(_))) {
                self.copy(member, &steps[1..])?;
            } else {
                self.builder.push(member)?;
            }
        }
        match self.edit {
            Edit::Insert(value) | Edit::Set(value, true) if target.is_none() => {
                self.add(value, steps, members.count)?
            }
            Edit::Append(value) if steps.is_empty() => self.add(value, &[Step::Index(0)], 0)?,
            _ => {}
        }
        if is_object { self.builder.close_object(open, false) } else { self.builder.close_array(open) }
    }

    /// Adds a member to the open container, which has `count`, with a new container for each further step.
    #[recursive::recursive]
    fn add(&mut self, value: Item, steps: &[Step], count: usize) -> Result<()> {
        match steps.first() {
            Some(Step::Key(key)) => self.builder.key(key),
            Some(&Step::Index(index)) if index <= count + MAX_GAP => {
                for _ in count..index {
                    self.builder.element();
                    self.builder.push(Item::Null)?;
                }
                self.builder.element();
            }
            _ => return Err(Error::unsupported("filling an array in a variant with over 16,777,216 nulls")),
        }
        let Some(next) = steps.get(1) else { return self.builder.push(value) };
        let open = self.builder.open();
        self.add(value, &steps[1..], 0)?;
        if matches!(next, Step::Key(_)) {
            self.builder.close_object(open, false)
        } else {
            self.builder.close_array(open)
        }
    }
}
