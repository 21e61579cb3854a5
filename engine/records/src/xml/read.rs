//! Parses XML documents into rows.

use fulmen_common::{DataType as T, Field, Result};

use super::convert::{Converter, Outcome, Places, Walk};
use super::tree::{Invalid, Kind, Reader, TOP, Tree};
use crate::faults::{MALFORMED_RECORD, Table, malformed};
use crate::{Options, RowParser, Rows};

pub struct Parser {
    table: Table,
    places: Places,
    converter: Converter,
}

impl Parser {
    pub fn of_fields(fields: &[Field], options: &Options) -> Result<Self> {
        Self::new(Table::of_fields(fields, options), options)
    }

    /// The rows have a column for each field of a struct, or one of variants.
    pub fn of_type(data_type: &T, options: &Options) -> Result<Self> {
        Self::new(Table::of_type(data_type, options), options)
    }

    fn new(table: Table, options: &Options) -> Result<Self> {
        let converter = Converter::new(options)?;
        let places = Places::new(&table.root, &converter.naming, options.get("wildcardColName").unwrap_or("xs_any"));
        Ok(Self { table, places, converter })
    }

    /// Parses a file into batches. As in Spark, a corrupt record is the whole file, and bad markup ends it.
    pub fn parse_file(&mut self, text: &str, row_tag: &str, batch_rows: usize) -> Result<Vec<Rows>> {
        let (mut reader, mut tree, mut batches) = (Reader::new(text), Tree::default(), Vec::new());
        let (mut first_malformed, mut next) = (None, 0);
        loop {
            let row = self.table.root.len();
            let is_row = |name: &str| self.converter.naming.local(name) == row_tag;
            // A row that ended early may leave others within it.
            let inner = tree.nodes.iter().skip(next).position(|node| node.kind == Kind::Element && is_row(node.name));
            let found = match inner {
                Some(offset) => Ok(next + offset),
                None => match reader.next(&mut tree, is_row) {
                    Ok(false) => break,
                    found => found.map(|_| TOP),
                },
            };
            if found.is_err() && self.convert_cut(&mut tree)? {
                self.mark_in_file(text, &mut first_malformed)?;
            }
            let outcome;
            (outcome, next) = self.convert(found.map(|element| Walk::within(&tree, element)))?;
            if outcome == Outcome::Failed && found.is_ok() {
                let cause = &self.converter.cause;
                let message = format!("A row's own text or attribute must fit the schema in every mode: {cause}.");
                return Err(MALFORMED_RECORD.error(message));
            }
            if outcome != Outcome::Converted {
                self.mark_in_file(text, &mut first_malformed)?;
            }
            if found.is_err_and(|failure| !reader.can_go_on(failure)) {
                break;
            }
            // Each batch would hold its own copy of the file.
            if row + 1 >= batch_rows && first_malformed.is_none() {
                batches.push(self.table.finish()?);
            }
        }
        batches.push(self.table.finish()?);
        Ok(batches)
    }

    /// Adds a row, and also gives the first node that it has not used.
    fn convert(&mut self, walk: Result<Walk, Invalid>) -> Result<(Outcome, usize)> {
        let root = &mut self.table.root;
        let (outcome, next) = match walk {
            Ok(mut walk) => (self.converter.row(&mut walk, root, &self.places)?, walk.next),
            Err(invalid) => {
                self.converter.cause = invalid.to_string();
                (Outcome::Failed, 0)
            }
        };
        if outcome == Outcome::Failed {
            root.push_null();
        }
        Ok((outcome, next))
    }

    /// Adds a row that has bad syntax, if a value that does not fit ends it before that.
    fn convert_cut(&mut self, tree: &mut Tree) -> Result<bool> {
        if tree.cut == 0 {
            return Ok(false);
        }
        tree.close_cut();
        let (row, mut walk) = (self.table.root.len(), Walk::within(tree, TOP));
        let outcome = self.converter.row(&mut walk, &mut self.table.root, &self.places)?;
        let is_kept = outcome == Outcome::Partial && !walk.has_passed_cut();
        if !is_kept {
            self.table.root.truncate(row);
        }
        Ok(is_kept)
    }

    /// Reports the last row. All that are malformed share the text of the first.
    fn mark_in_file(&mut self, text: &str, first: &mut Option<usize>) -> Result<()> {
        let row = self.table.root.len() - 1;
        match *first.get_or_insert(row) {
            first if first < row => self.table.faults.mark_again(row, first),
            _ => self.mark(row, text)?,
        }
        Ok(())
    }

    fn mark(&mut self, row: usize, text: &str) -> Result<()> {
        self.table.faults.mark(row..row + 1, text, || malformed(MALFORMED_RECORD, text, &self.converter.cause))
    }
}

impl RowParser for Parser {
    fn push(&mut self, record: &str) -> Result<usize> {
        let (mut tree, row) = (Tree::default(), self.table.root.len());
        let found = Reader::new(record).next(&mut tree, |_| true);
        let ends_early = found.is_err() && self.convert_cut(&mut tree)?;
        if ends_early || self.convert(found.map(|_| Walk::within(&tree, TOP)))?.0 != Outcome::Converted {
            self.mark(row, record)?;
        }
        Ok(1)
    }

    fn push_null(&mut self) {
        self.table.root.push_null();
    }

    fn finish(&mut self) -> Result<Rows> {
        self.table.finish()
    }
}
