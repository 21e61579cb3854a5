//! XML elements as variants.

use fulmen_common::Result;
use fulmen_plan::kernels::variant::{Builder, Item, Variant};
use indexmap::IndexMap;

use super::Naming;
use super::tree::{Kind, Tree};
use crate::Options;
use crate::scalars::{Scalars, boolean, exact_decimal};

pub struct Variants {
    builder: Builder,
    /// If not, every value is a string.
    infers_types: bool,
}

impl Variants {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self { builder: Builder::default(), infers_types: options.flag("inferSchema", true)? })
    }

    pub fn convert(&mut self, tree: &Tree, index: usize, naming: &Naming, scalars: &Scalars) -> Result<Variant<'_>> {
        self.builder.clear();
        self.push(tree, index, naming, scalars)?;
        self.builder.finish()
    }

    /// An element that holds only text is that text's value. Members that share a name become an array.
    #[recursive::recursive]
    fn push(&mut self, tree: &Tree, index: usize, naming: &Naming, scalars: &Scalars) -> Result<()> {
        if tree.nodes[index].kind != Kind::Element {
            return self.builder.push(self.item(naming.value(&tree.nodes[index].text), scalars)?);
        }
        let mut groups = IndexMap::new();
        for (name, member) in naming.members(tree, index) {
            groups.entry(naming.key(&name).into_owned()).or_insert((name, Vec::new())).1.push(member);
        }
        match groups.first() {
            None => return self.builder.push(Item::Null),
            Some((_, (name, members))) if groups.len() == 1 && *name == naming.value_tag && members.len() == 1 => {
                return self.push(tree, members[0], naming, scalars);
            }
            _ => {}
        }
        let object = self.builder.open();
        for (name, members) in groups.values() {
            self.builder.key(name);
            if let [only] = members[..] {
                self.push(tree, only, naming, scalars)?;
                continue;
            }
            let array = self.builder.open();
            for &member in members {
                self.builder.element();
                self.push(tree, member, naming, scalars)?;
            }
            self.builder.close_array(array)?;
        }
        self.builder.close_object(object, false)
    }

    fn item<'a>(&self, text: Option<&'a str>, scalars: &Scalars) -> Result<Item<'a>> {
        Ok(match text {
            None => Item::Null,
            Some(text) if !self.infers_types => Item::String(text),
            Some(text) if let Some(value) = boolean(text) => Item::Boolean(value),
            Some(text) if let Ok(value) = text.parse() => Item::Long(value),
            Some(text) => match scalars.localised(text, exact_decimal)? {
                Some((unscaled, scale)) => Item::Decimal(unscaled, scale),
                None => Item::String(text),
            },
        })
    }
}
