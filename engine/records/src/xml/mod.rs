//! XML: elements as rows, and XPath.

mod convert;
mod infer;
mod read;
mod tree;
mod variant;
mod write;
mod xpath;

use std::borrow::Cow;

use fulmen_common::{Condition, Error, ErrorKind, Result};

pub use infer::{Inference, schema_of};
pub use read::Parser;
pub use write::Writer;
pub use xpath::XPath;

use self::tree::{Kind, Node, Tree};
use crate::Options;
use crate::scalars::trim;

const NO_ROW_TAG: Condition = Condition::new("XML_ROW_TAG_MISSING", "42KDF", ErrorKind::Analysis);

/// The name of the elements that are a file's rows.
pub fn row_tag(options: &Options) -> Result<&str> {
    let tag = options.get("rowTag").ok_or_else(|| NO_ROW_TAG.error("XML files need the option rowTag."))?.trim();
    if tag.is_empty() || tag.contains(['<', '>']) {
        return Err(options.invalid("rowTag", "a name without angle brackets"));
    }
    Ok(tag)
}

/// How the parts of an element become named fields.
#[derive(Clone)]
struct Naming {
    attribute_prefix: String,
    value_tag: String,
    excludes_attributes: bool,
    ignores_namespaces: bool,
    trims: bool,
    null_value: Option<String>,
    case_sensitive: bool,
}

impl Naming {
    fn new(options: &Options) -> Result<Self> {
        if options.get("rowValidationXSDPath").is_some() {
            return Err(Error::unsupported("the option rowValidationXSDPath"));
        }
        let (attribute_prefix, value_tag) = (options.text("attributePrefix", "_"), options.text("valueTag", "_VALUE"));
        if value_tag.is_empty() || value_tag == attribute_prefix {
            return Err(options.invalid("valueTag", "neither empty nor the same as attributePrefix"));
        }
        Ok(Self {
            attribute_prefix,
            value_tag,
            excludes_attributes: options.flag("excludeAttribute", false)?,
            ignores_namespaces: options.flag("ignoreNamespace", false)?,
            trims: options.flag("ignoreSurroundingSpaces", true)?,
            null_value: options.get("nullValue").map(str::to_owned),
            case_sensitive: options.case_sensitive()?,
        })
    }

    fn local<'a>(&self, name: &'a str) -> &'a str {
        if self.ignores_namespaces { tree::local_name(name) } else { name }
    }

    /// The attributes, child elements and texts of an element, each with its field's name.
    fn members<'a>(&'a self, tree: &'a Tree, element: usize) -> impl Iterator<Item = (Cow<'a, str>, usize)> {
        tree.children(element).filter_map(|index| Some((self.name(&tree.nodes[index])?, index)))
    }

    /// The name of a node's field, if it has one.
    fn name<'a>(&'a self, node: &Node<'a>) -> Option<Cow<'a, str>> {
        Some(match node.kind {
            Kind::Attribute if !self.excludes_attributes => {
                [&self.attribute_prefix, self.local(node.name)].concat().into()
            }
            Kind::Element => self.local(node.name).into(),
            Kind::Text if !node.is_blank() => self.value_tag.as_str().into(),
            _ => return None,
        })
    }

    /// What names are matched on.
    fn key<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if self.case_sensitive || !name.chars().any(char::is_uppercase) {
            name.into()
        } else {
            name.to_lowercase().into()
        }
    }

    /// The text of a value, unless it stands for null.
    fn value<'a>(&self, text: &'a str) -> Option<&'a str> {
        Some(if self.trims { trim(text) } else { text }).filter(|text| self.null_value.as_deref() != Some(text))
    }
}
