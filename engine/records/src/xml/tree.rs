//! Parses XML into a flat tree. As in Spark, namespaces are not resolved and no entity is ever loaded or expanded.

use std::borrow::Cow;
use std::fmt;

use itertools::Itertools;

const MAX_DEPTH: usize = 1000;
const STRAY_AMPERSAND: &str = "an ampersand that begins no entity";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Root,
    Element,
    Attribute,
    Text,
    Comment,
    Instruction,
}

pub struct Node<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub text: Cow<'a, str>,
    pub parent: usize,
    /// The index after its last descendant.
    pub end: usize,
}

impl Node<'_> {
    pub fn is_blank(&self) -> bool {
        self.text.bytes().all(|byte| byte.is_ascii_whitespace())
    }
}

/// Nodes in document order: the root, then one element. An element's attributes are its first children.
#[derive(Default)]
pub struct Tree<'a> {
    pub nodes: Vec<Node<'a>>,
    /// After bad syntax, the innermost element that had not ended, or the root.
    pub cut: usize,
}

/// The index of a tree's outermost element.
pub const TOP: usize = 1;

impl<'a> Tree<'a> {
    pub fn children(&self, parent: usize) -> impl Iterator<Item = usize> + Clone {
        let within = move |&index: &usize| index < self.nodes[parent].end;
        std::iter::successors(Some(parent + 1).filter(within), move |&index| Some(self.nodes[index].end).filter(within))
    }

    /// The child elements and texts.
    pub fn content(&self, parent: usize) -> impl Iterator<Item = usize> + Clone {
        self.children(parent).filter(|&index| matches!(self.nodes[index].kind, Kind::Element | Kind::Text))
    }

    /// Ends the elements that bad syntax has left open.
    pub fn close_cut(&mut self) {
        let mut open = self.cut;
        while open > 0 {
            self.nodes[open].end = self.nodes.len();
            open = self.nodes[open].parent;
        }
    }

    fn add(&mut self, kind: Kind, name: &'a str, text: Cow<'a, str>, parent: usize) {
        match self.nodes.last_mut() {
            Some(last) if kind == Kind::Text && last.kind == kind && last.parent == parent => {
                last.text.to_mut().push_str(&text)
            }
            _ => self.nodes.push(Node { kind, name, text, parent, end: self.nodes.len() + 1 }),
        }
    }
}

pub fn local_name(name: &str) -> &str {
    name.rsplit_once(':').map_or(name, |(_, local)| local)
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit() && first != '-' && first != '.')
        && text.chars().all(is_in_name)
}

pub fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | ':' | '-' | '.' | '\u{B7}' | '\u{C0}'..)
}

/// Why a text is not XML, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Invalid(&'static str, usize);

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its XML has {} at byte {}", self.0, self.1)
    }
}

pub struct Reader<'a> {
    length: usize,
    rest: &'a str,
    /// The names of the elements that have begun and not ended.
    open: Vec<&'a str>,
    has_top: bool,
    /// The first bad entity or character in the text of the element that was read last.
    flaw: Option<Invalid>,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { length: text.len(), rest: text, open: Vec::new(), has_top: false, flaw: None }
    }

    /// Whether the last failure spoiled only its own element, which has been passed.
    pub fn can_go_on(&self, failure: Invalid) -> bool {
        self.flaw == Some(failure)
    }

    fn invalid(&self, what: &'static str) -> Invalid {
        Invalid(what, self.length - self.rest.len())
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: &str) -> Result<&'a str, Invalid> {
        let (taken, rest) = self.rest.split_once(end).ok_or_else(|| self.invalid("something that never ends"))?;
        self.rest = rest;
        Ok(taken)
    }

    /// Gives whether there were any.
    fn skip_spaces(&mut self) -> bool {
        let before = self.rest.len();
        self.rest = self.rest.trim_ascii_start();
        self.rest.len() < before
    }

    fn name(&mut self) -> Result<&'a str, Invalid> {
        let (name, rest) = self.rest.split_at(self.rest.find(|it| !is_in_name(it)).unwrap_or(self.rest.len()));
        if !is_name(name) {
            return Err(self.invalid("an invalid name"));
        }
        self.rest = rest;
        Ok(name)
    }

    /// Fills `tree` with the next element whose name `is_wanted`, or gives false at the document's end.
    pub fn next(&mut self, tree: &mut Tree<'a>, is_wanted: impl Fn(&str) -> bool) -> Result<bool, Invalid> {
        tree.nodes.clear();
        (tree.cut, self.flaw) = (0, None);
        tree.add(Kind::Root, "", "".into(), 0);
        // The innermost open element of the tree, or the root while none has begun.
        let mut parent = 0;
        while !self.rest.is_empty() {
            let mut closes = false;
            if self.eat("</") {
                let name = self.name()?;
                self.skip_spaces();
                if !self.eat(">") || self.open.pop() != Some(name) {
                    return Err(self.invalid("an end tag that does not match"));
                }
                closes = true;
            } else if !self.leaf(tree, parent)? {
                let (element, is_empty) = (tree.nodes.len(), self.start_tag(tree, parent)?);
                if parent > 0 || is_wanted(tree.nodes[element].name) {
                    (parent, closes) = (element, is_empty);
                }
            }
            if parent == 0 {
                tree.nodes.truncate(1);
            } else if closes {
                tree.nodes[parent].end = tree.nodes.len();
                parent = tree.nodes[parent].parent;
                if let (0, Some(flaw)) = (parent, self.flaw) {
                    *tree = Tree::default();
                    return Err(flaw);
                } else if parent == 0 {
                    tree.nodes[0].end = tree.nodes.len();
                    return Ok(true);
                }
            }
            tree.cut = parent;
        }
        if self.has_top && self.open.is_empty() { Ok(false) } else { Err(self.invalid("no end")) }
    }

    /// Reads anything but a tag, or gives false before one.
    fn leaf(&mut self, tree: &mut Tree<'a>, parent: usize) -> Result<bool, Invalid> {
        if !self.rest.starts_with('<') {
            let (text, rest) = self.rest.split_at(self.rest.find('<').unwrap_or(self.rest.len()));
            if self.open.is_empty() && !text.trim_ascii().is_empty() {
                return Err(self.invalid("text outside of its outermost element"));
            }
            match self.decode(text, false) {
                Err(flaw) if parent > 0 && flaw.0 != STRAY_AMPERSAND => self.flaw = self.flaw.or(Some(flaw)),
                decoded => tree.add(Kind::Text, "", decoded?, parent),
            }
            self.rest = rest;
        } else if self.eat("<!--") {
            tree.add(Kind::Comment, "", self.until("-->")?.into(), parent);
        } else if !self.open.is_empty() && self.eat("<![CDATA[") {
            let text = self.until("]]>")?;
            let text =
                if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text.into() };
            tree.add(Kind::Text, "", text, parent);
        } else if self.eat("<?") {
            let name = self.name()?;
            tree.add(Kind::Instruction, name, self.until("?>")?.trim_ascii_start().into(), parent);
        } else if !self.has_top && self.eat("<!DOCTYPE") {
            if self.rest.find(['[', '>']).is_some_and(|at| self.rest[at..].starts_with('[')) {
                self.until("]")?;
            }
            self.until(">")?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Adds an element with its attributes, and gives whether its tag also ends it.
    fn start_tag(&mut self, tree: &mut Tree<'a>, parent: usize) -> Result<bool, Invalid> {
        if self.open.len() >= MAX_DEPTH {
            return Err(self.invalid("elements nested over 1,000 deep"));
        }
        if self.open.is_empty() && std::mem::replace(&mut self.has_top, true) {
            return Err(self.invalid("a second outermost element"));
        }
        self.eat("<");
        let (name, element) = (self.name()?, tree.nodes.len());
        tree.add(Kind::Element, name, "".into(), parent);
        let is_empty = loop {
            let is_apart = self.skip_spaces();
            match (self.eat(">"), is_apart) {
                (true, _) => break false,
                _ if self.eat("/>") => break true,
                (_, false) => return Err(self.invalid("an invalid tag")),
                _ => {}
            }
            let attribute = self.name()?;
            self.skip_spaces();
            let has_value = self.eat("=");
            self.skip_spaces();
            let quote = ["\"", "'"].into_iter().find(|quote| has_value && self.eat(quote));
            let value = self.until(quote.ok_or_else(|| self.invalid("an attribute without a quoted value"))?)?;
            tree.add(Kind::Attribute, attribute, self.decode(value, true)?, element);
        };
        let attributes = &tree.nodes[element + 1..];
        if attributes.len() > 1 && !attributes.iter().map(|attribute| attribute.name).all_unique() {
            return Err(self.invalid("a repeated attribute"));
        }
        self.open.extend((!is_empty).then_some(name));
        Ok(is_empty)
    }

    /// Resolves references and normalises the ends of lines, which in an attribute become spaces.
    fn decode(&self, text: &'a str, is_attribute: bool) -> Result<Cow<'a, str>, Invalid> {
        let is_special =
            |it: char| matches!(it, '&' | '<') || (it < ' ' && (is_attribute || !matches!(it, '\n' | '\t')));
        let (mut out, mut rest) = (String::new(), text);
        while let Some(at) = rest.find(is_special) {
            out.push_str(&rest[..at]);
            let (special, after) = (rest.as_bytes()[at], &rest[at + 1..]);
            rest = if special == b'\r' { after.strip_prefix('\n').unwrap_or(after) } else { after };
            out.push(match special {
                b'&' => {
                    let reference = after.split_once(';').filter(|(name, _)| name.starts_with('#') || is_name(name));
                    let (name, after) = reference.ok_or_else(|| self.invalid(STRAY_AMPERSAND))?;
                    rest = after;
                    entity(name).ok_or_else(|| self.invalid("an unknown entity"))?
                }
                b'\r' | b'\n' | b'\t' if is_attribute => ' ',
                b'\r' => '\n',
                _ => return Err(self.invalid("a character that is not allowed")),
            });
        }
        Ok(if rest.len() == text.len() { text.into() } else { (out + rest).into() })
    }
}

fn entity(name: &str) -> Option<char> {
    let code = match name {
        "amp" => return Some('&'),
        "lt" => return Some('<'),
        "gt" => return Some('>'),
        "quot" => return Some('"'),
        "apos" => return Some('\''),
        _ if let Some(digits) = name.strip_prefix("#x") => u32::from_str_radix(digits, 16).ok()?,
        _ => name.strip_prefix('#')?.parse().ok()?,
    };
    char::from_u32(code).filter(|&character| character >= ' ' || matches!(character, '\t' | '\n' | '\r'))
}
