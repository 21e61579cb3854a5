//! Paths into variants, such as `$.a[0]['b']`.

use fulmen_common::Result;
use fulmen_plan::kernels::variant::{Item, Variant};

pub struct Path {
    pub(super) text: String,
    pub(super) steps: Vec<Step>,
}

pub(super) enum Step {
    Key(String),
    Index(usize),
}

impl Path {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut rest, mut steps) = (text.strip_prefix('$')?, Vec::new());
        while !rest.is_empty() {
            let (step, after) = if let Some(rest) = rest.strip_prefix('.') {
                let (key, after) =
                    rest.split_at(Some(rest.find(['.', '[']).unwrap_or(rest.len())).filter(|&end| end > 0)?);
                (Step::Key(key.to_owned()), after)
            } else if let Some(quote) = rest.strip_prefix('[')?.chars().next().filter(|it| matches!(it, '\'' | '"')) {
                let (key, after) = rest[2..].split_once(quote)?;
                (Step::Key(key.to_owned()), after.strip_prefix(']')?)
            } else {
                let (digits, after) =
                    rest[1..].split_once(']').filter(|it| it.0.bytes().all(|it| it.is_ascii_digit()))?;
                (Step::Index(digits.parse::<i32>().ok()? as usize), after)
            };
            steps.push(step);
            rest = after;
        }
        Some(Self { text: text.to_owned(), steps })
    }

    pub fn is_root(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn find<'a>(&self, mut variant: Variant<'a>) -> Result<Option<Variant<'a>>> {
        for step in &self.steps {
            variant = match (variant.item()?, step) {
                (Item::Object(fields), Step::Key(key)) if let Some(field) = fields.field(key)? => field,
                (Item::Array(elements), &Step::Index(index)) if index < elements.count => elements.value(index)?,
                _ => return Ok(None),
            };
        }
        Ok(Some(variant))
    }
}
