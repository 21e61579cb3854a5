//! `LIKE` patterns, matched without backtracking.

use fulmen_common::Result;
use memchr::memmem::Finder;

use super::errors::{ESCAPE_AT_THE_END, ESCAPE_IN_THE_MIDDLE};

#[derive(Clone, Debug)]
pub struct LikePattern {
    /// The parts between the `%` signs. There is at least one.
    segments: Vec<Segment>,
}

#[derive(Clone, Debug)]
struct Segment {
    /// The literal text between the `_` signs. There is at least one piece.
    pieces: Vec<String>,
    first_piece: Finder<'static>,
    characters: usize,
}

impl LikePattern {
    pub fn new(pattern: &str, escape: char) -> Result<Self> {
        let (mut segments, mut pieces, mut piece) = (Vec::new(), Vec::new(), String::new());
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            match character {
                _ if character == escape => match characters.next() {
                    Some(next) if matches!(next, '%' | '_') || next == escape => piece.push(next),
                    Some(next) => {
                        let message = format!("In the pattern '{pattern}', '{next}' cannot be escaped.");
                        return Err(ESCAPE_IN_THE_MIDDLE.error(message));
                    }
                    None => {
                        return Err(ESCAPE_AT_THE_END.error(format!("The pattern '{pattern}' ends with an escape.")));
                    }
                },
                '_' | '%' => {
                    pieces.push(std::mem::take(&mut piece));
                    if character == '%' {
                        segments.push(Segment::new(std::mem::take(&mut pieces)));
                    }
                }
                _ => piece.push(character),
            }
        }
        pieces.push(piece);
        segments.push(Segment::new(pieces));
        Ok(Self { segments })
    }

    pub fn matches(&self, text: &str) -> bool {
        let (first, middle, last) = match &*self.segments {
            [first, middle @ .., last] => (first, middle, last),
            only => return only.iter().all(|only| only.strip(text) == Some("")),
        };
        let rest = first.strip(text).and_then(|rest| middle.iter().try_fold(rest, |rest, segment| segment.skip(rest)));
        rest.is_some_and(|rest| last.ends(rest))
    }
}

impl Segment {
    fn new(pieces: Vec<String>) -> Self {
        let characters = pieces.iter().map(|piece| piece.chars().count()).sum::<usize>() + pieces.len() - 1;
        Self { first_piece: Finder::new(&pieces[0]).into_owned(), pieces, characters }
    }

    /// The text after a match at its start.
    fn strip<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.pieces[1..].iter().try_fold(text.strip_prefix(&*self.pieces[0])?, |rest, piece| {
            let mut characters = rest.chars();
            characters.next()?;
            characters.as_str().strip_prefix(&**piece)
        })
    }

    /// The text after the first match.
    fn skip<'a>(&self, mut text: &'a str) -> Option<&'a str> {
        loop {
            text = text.get(self.first_piece.find(text.as_bytes())?..)?;
            if let Some(rest) = self.strip(text) {
                return Some(rest);
            }
            text = &text[text.chars().next()?.len_utf8()..];
        }
    }

    fn ends(&self, text: &str) -> bool {
        match &*self.pieces {
            [literal] => text.ends_with(&**literal),
            _ => {
                let start = text.char_indices().nth_back(self.characters - 1);
                start.is_some_and(|(start, _)| self.strip(&text[start..]).is_some())
            }
        }
    }
}
