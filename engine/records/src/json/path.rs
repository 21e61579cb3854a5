//! `get_json_object` and the other functions that pick parts out of JSON text.

use std::borrow::Cow;

use super::copy::{Target, copy};
use super::lexer::{Lexed, Lexer, Syntax, Token};
use super::plain::FieldFinder;

/// The most steps that paths take together.
const SHARED_STEPS: usize = 16;

/// A path such as `$.a[0]['b'][*]`.
pub struct Path(Vec<Step>);

enum Step {
    Field(String),
    Index(u64),
    Elements,
    /// `.*`, which Spark accepts but never matches.
    Fields,
}

/// How a match is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// A string has no quotes.
    Raw,
    Quoted,
    /// An array's elements stand in its place.
    Flattened,
}

impl Path {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut rest, mut steps) = (text.strip_prefix('$')?, Vec::new());
        while !rest.trim_start().is_empty() {
            let (step, after) = step(rest)?;
            steps.push(step);
            rest = after;
        }
        Some(Self(steps))
    }

    /// The names of its steps, if all are fields.
    fn names(&self) -> Option<Vec<&str>> {
        self.0.iter().map(|step| if let Step::Field(name) = step { Some(name.as_str()) } else { None }).collect()
    }
}

/// Up to 64 paths, which are followed in one pass.
pub struct Paths {
    paths: Vec<Path>,
    finder: Option<FieldFinder>,
}

impl Paths {
    pub fn new(paths: Vec<Path>) -> Self {
        Self { finder: paths.iter().map(Path::names).collect::<Option<Vec<_>>>().map(FieldFinder::new), paths }
    }

    /// Replaces each of `outs` by what its path matches. The result has a bit for each path that matches anything.
    pub fn extract(&self, json: &str, outs: &mut [String]) -> u64 {
        outs.iter_mut().for_each(String::clear);
        self.extract_plain(json, outs).unwrap_or_else(|| self.extract_any(json, outs).unwrap_or(0))
    }

    fn extract_plain(&self, json: &str, outs: &mut [String]) -> Option<u64> {
        let mut starts = [0; u64::BITS as usize];
        let found = self.finder.as_ref()?.find(json, &mut starts)?;
        let write = |at: usize| {
            let mut lexer = Lexer::new(&json[usize::from(starts[at])..], &Syntax::HIVE);
            let token = lexer.value()?;
            Walk { lexer, out: &mut outs[at], target: Target::Bytes }.visit(token, &[], Style::Raw).map(drop)
        };
        Some(bits(found).try_for_each(write).map_or(0, |()| found))
    }

    fn extract_any(&self, json: &str, outs: &mut [String]) -> Lexed<u64> {
        let mut lexer = Lexer::new(json, &Syntax::HIVE);
        let Some(token) = lexer.root()? else { return Ok(0) };
        visit_each(&mut lexer, token, &self.paths, (0..self.paths.len()).fold(0, |all, at| all | 1 << at), 0, outs)
    }
}

pub(super) fn bits(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        lowest
    })
}

/// The `active` paths have taken `depth` steps. They go on together for as long as all of them name fields, and
/// that needs little stack.
fn visit_each<'a>(
    lexer: &mut Lexer<'a>,
    token: Token<'a>,
    paths: &[Path],
    active: u64,
    depth: usize,
    outs: &mut [String],
) -> Lexed<u64> {
    let name =
        |at: usize| if let Some(Step::Field(name)) = paths[at].0.get(depth) { Some(name.as_str()) } else { None };
    let mut found = 0;
    if !matches!(token, Token::Object) || depth == SHARED_STEPS || bits(active).any(|at| name(at).is_none()) {
        let start = lexer.clone();
        for at in bits(active) {
            let mut walk = Walk { lexer: start.clone(), out: &mut outs[at], target: Target::Bytes };
            found |= u64::from(walk.visit(token, &paths[at].0[depth..], Style::Raw)?) << at;
            *lexer = walk.lexer;
        }
        return Ok(found);
    }
    while let Some(key) = lexer.key()? {
        let (key, value) = (key.to_text(), lexer.value()?);
        match bits(active & !found).filter(|&at| name(at) == Some(&key)).fold(0, |all, at| all | 1 << at) {
            named if named == 0 || matches!(value, Token::Null) => lexer.skip(value)?,
            named => found |= visit_each(lexer, value, paths, named, depth + 1, outs)?,
        }
    }
    Ok(found)
}

/// Spark's grammar skips spaces before words and before brackets of several characters.
fn step(text: &str) -> Option<(Step, &str)> {
    let spaced = text.trim_start();
    if let Some(rest) = spaced.strip_prefix(".*").or(spaced.strip_prefix("['*']")) {
        return Some((Step::Fields, rest));
    }
    if let Some(rest) = text.strip_prefix('.').map(str::trim_start) {
        let (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
        return (!name.is_empty()).then(|| (Step::Field(name.to_owned()), rest));
    }
    if let Some(rest) = spaced.strip_prefix("['").map(str::trim_start) {
        let (name, rest) = rest.split_at(rest.find('\'')?);
        return Some((Step::Field(name.to_owned()), rest.strip_prefix("']").filter(|_| !name.is_empty())?));
    }
    let (index, rest) = text.strip_prefix('[')?.split_once(']')?;
    let number = || index.trim_start().parse().ok().filter(|_| !index.contains('+')).map(Step::Index);
    Some((if index == "*" { Step::Elements } else { number()? }, rest))
}

struct Walk<'a, 'o> {
    lexer: Lexer<'a>,
    out: &'o mut String,
    target: Target,
}

impl Walk<'_, '_> {
    fn separate(&mut self) {
        if !self.out.is_empty() && !self.out.ends_with('[') {
            self.out.push(',');
        }
    }

    /// How many of an array's elements match.
    fn elements(&mut self, steps: &[Step], style: Style) -> Lexed<usize> {
        let mut matches = 0;
        while self.lexer.has_element()? {
            let token = self.lexer.value()?;
            matches += usize::from(self.visit(token, steps, style)?);
        }
        Ok(matches)
    }

    fn bracketed(&mut self, steps: &[Step], style: Style) -> Lexed<usize> {
        self.separate();
        self.out.push('[');
        let matches = self.elements(steps, style)?;
        self.out.push(']');
        Ok(matches)
    }

    #[inline]
    fn visit(&mut self, token: Token, steps: &[Step], style: Style) -> Lexed<bool> {
        match (token, steps, style) {
            (Token::String(text), [], Style::Raw) => self.out.push_str(&text.to_text()),
            (Token::Array, [], Style::Flattened) | (_, [_, ..], _) => return self.descend(token, steps, style),
            _ => {
                self.separate();
                copy(&mut self.lexer, token, self.out, self.target)?;
            }
        }
        Ok(true)
    }

    #[recursive::recursive]
    fn descend(&mut self, token: Token, steps: &[Step], style: Style) -> Lexed<bool> {
        let mut is_found = false;
        match (token, steps) {
            (Token::Array, []) => is_found = self.elements(steps, style)? > 0,
            (Token::Object, [Step::Field(name), rest @ ..]) => {
                while let Some(key) = self.lexer.key()? {
                    let value = self.lexer.value()?;
                    if !is_found && key.to_text() == *name && !matches!(value, Token::Null) {
                        is_found = self.visit(value, rest, style)?;
                    } else {
                        self.lexer.skip(value)?;
                    }
                }
            }
            (Token::Array, [Step::Elements, Step::Elements, rest @ ..]) => {
                is_found = self.bracketed(rest, Style::Flattened)? > 0;
            }
            (Token::Array, [Step::Elements, rest @ ..]) if style == Style::Quoted => {
                is_found = self.bracketed(rest, style)? > 0;
            }
            (Token::Array, [Step::Elements, rest @ ..]) => {
                let (start, target) = (self.out.len(), std::mem::replace(&mut self.target, Target::Characters));
                let matches = self.bracketed(rest, if style == Style::Raw { Style::Quoted } else { style })?;
                (self.target, is_found) = (target, matches > 0);
                if matches == 0 {
                    self.out.truncate(start);
                } else if matches == 1 {
                    // A single match stands without brackets.
                    self.out.pop();
                    self.out.remove(start + usize::from(self.out[start..].starts_with(',')));
                }
            }
            (Token::Array, [Step::Index(wanted), rest @ ..]) => {
                let style = if matches!(rest, [Step::Elements, ..]) { Style::Quoted } else { style };
                let mut index = 0;
                while self.lexer.has_element()? {
                    let value = self.lexer.value()?;
                    if index == *wanted {
                        is_found = self.visit(value, rest, style)?;
                    } else {
                        self.lexer.skip(value)?;
                    }
                    index += 1;
                }
            }
            _ => self.lexer.skip(token)?,
        }
        Ok(is_found)
    }
}

/// A lexer inside the text's outermost object or array.
fn enter(json: &str, is_object: bool) -> Option<Lexer<'_>> {
    let mut lexer = Lexer::new(json, &Syntax::HIVE);
    matches!((lexer.root().ok()??, is_object), (Token::Object, true) | (Token::Array, false)).then_some(lexer)
}

/// `json_array_length`
pub fn array_length(json: &str) -> Option<i32> {
    let (mut lexer, mut length) = (enter(json, false)?, 0);
    while lexer.has_element().ok()? {
        lexer.skip_value().ok()?;
        length += 1;
    }
    Some(length)
}

/// Appends the keys of an object. After `None`, some may have been appended.
pub fn object_keys<'a>(json: &'a str, keys: &mut Vec<Cow<'a, str>>) -> Option<()> {
    let mut lexer = enter(json, true)?;
    while let Some(key) = lexer.key().ok()? {
        keys.push(key.to_text());
        lexer.skip_value().ok()?;
    }
    Some(())
}

/// Sets each of `values` to the text of the field with the name in its place, if the object has it.
pub fn tuple<'a>(json: &'a str, names: &[Option<&str>], values: &mut [Option<Cow<'a, str>>]) -> Option<()> {
    let mut lexer = enter(json, true)?;
    while let Some(key) = lexer.key().ok()? {
        let (key, token) = (key.to_text(), lexer.value().ok()?);
        let text = match token {
            _ if matches!(token, Token::Null) || !names.contains(&Some(&key)) => {
                lexer.skip(token).ok()?;
                continue;
            }
            Token::String(text) => text.to_text(),
            Token::Integer(digits) if digits != "-0" => digits.into(),
            _ => {
                let mut text = String::new();
                copy(&mut lexer, token, &mut text, Target::Bytes).ok()?;
                text.into()
            }
        };
        let places = names.iter().zip(values.iter_mut()).filter(|(name, _)| **name == Some(&key));
        places.for_each(|(_, value)| *value = Some(text.clone()));
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn value(random: &mut StdRng, depth: usize) -> String {
        const SCALARS: [&str; 12] = [
            "null",
            "true",
            "false",
            "0",
            "-0",
            "-12",
            "123456789012345678",
            "1.50",
            "2E+3",
            "\"\"",
            "\"é, {x}\"",
            "\"a\"",
        ];
        let kind = if depth == 0 { 0 } else { random.random_range(0..4) };
        let space = ["", "", " "].choose(random).unwrap();
        let members = 0..random.random_range(0..5);
        let mut joined = |member: &dyn Fn(&mut StdRng) -> String| {
            members.clone().map(|_| member(random)).collect::<Vec<_>>().join(&format!(",{space}"))
        };
        let field = |random: &mut StdRng| {
            format!("\"{}\":{space}{}", ["a", "b", "ab", ""].choose(random).unwrap(), value(random, depth - 1))
        };
        match kind {
            0 => SCALARS.choose(random).unwrap().to_string(),
            1 => format!("[{}]", joined(&|random| value(random, depth - 1))),
            _ => format!("{{{}}}", joined(&field)),
        }
    }

    #[test]
    fn the_finder_agrees_with_the_lexer_wherever_it_answers() {
        const DAMAGE: [&str; 16] = ["", "\"", "'", "\\", ",", ":", "{", "}", "[", "]", " ", "0", "-", ".", "e", "\0"];
        let paths = ["$", "$.a", "$.a", "$.a.b", "$.ab.a.a", "$['b']"].map(|path| Path::parse(path).unwrap());
        let (paths, mut random, mut answers) = (Paths::new(paths.into()), StdRng::seed_from_u64(7), 0);
        for round in 0..40_000 {
            let mut json = value(&mut random, 4);
            if round % 2 == 0 {
                let start = json.floor_char_boundary(random.random_range(0..=json.len()));
                let end = json.floor_char_boundary(start + random.random_range(0..2));
                json.replace_range(start..end, DAMAGE.choose(&mut random).unwrap());
            }
            let (mut own, mut expected) = (vec![String::new(); 6], vec![String::new(); 6]);
            if let Some(found) = paths.extract_plain(&json, &mut own) {
                assert_eq!((Some(found), &own), (paths.extract_any(&json, &mut expected).ok(), &expected), "{json}");
                answers += 1;
            }
        }
        assert!(answers > 10_000);
    }
}
