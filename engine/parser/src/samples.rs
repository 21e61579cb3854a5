//! `TABLESAMPLE`.

use fulmen_ast::{Relation, RelationKind};
use fulmen_common::Result;

use crate::errors;
use crate::lexer::Kind;
use crate::parser::Parser;

/// What rounding may add to a fraction.
const TOLERANCE: f64 = 1e-6;

impl Parser<'_> {
    pub fn at_sample(&self) -> bool {
        self.at("TABLESAMPLE") && self.ahead(1).is_any(&["(", "SYSTEM", "BERNOULLI"])
    }

    pub fn sampled(&mut self, input: Relation) -> Result<Relation> {
        if !self.at_sample() {
            return Ok(input);
        }
        let start = self.advance();
        if self.at("SYSTEM") {
            return Err(self.unsupported("TABLESAMPLE SYSTEM"));
        }
        self.eat("BERNOULLI");
        self.expect("(")?;
        self.deepen()?;
        let refused = |parser: &Self| {
            parser.error_at(start, errors::NOT_ALLOWED, "TABLESAMPLE takes n PERCENT, n ROWS or BUCKET n OUT OF m.")
        };
        let Some(fraction) = self.fraction()? else {
            let limit = if self.at(")") { None } else { Some(self.expression()?) };
            let limit = limit.filter(|_| self.eat("ROWS )")).ok_or_else(|| refused(self))?;
            self.seed()?;
            return Ok(RelationKind::Limit { input: input.into(), limit }.into());
        };
        if self.at("ON") {
            return Err(refused(self));
        }
        self.expect(")")?;
        if !(-TOLERANCE..=1.0 + TOLERANCE).contains(&fraction) {
            return Err(self.error_at(
                start,
                errors::SAMPLE_FRACTION,
                format!("A sample cannot be {fraction} of a table."),
            ));
        }
        Ok(input.sample(fraction, self.seed()?))
    }

    fn fraction(&mut self) -> Result<Option<f64>> {
        if self.ahead(1).kind == Kind::Number && self.eat("BUCKET") {
            let buckets = self.unsigned()?;
            self.expect("OUT OF")?;
            return Ok(Some(f64::from(buckets) / f64::from(self.unsigned()?)));
        }
        let negative = self.at("-");
        let digits = self.ahead(negative.into());
        let percent = digits.text.parse::<f64>().ok().filter(|_| digits.kind == Kind::Number);
        let Some(percent) = percent.filter(|_| self.ahead(usize::from(negative) + 1).is("PERCENT")) else {
            return Ok(None);
        };
        self.eat("-");
        self.advance();
        self.expect("PERCENT")?;
        Ok(Some(if negative { -percent } else { percent } / 100.0))
    }

    fn seed(&mut self) -> Result<Option<i64>> {
        self.after("REPEATABLE", |parser| {
            parser.parenthesized(|parser| {
                let seed = parser.peek().text.parse().map_err(|_| parser.expected("a seed"))?;
                parser.advance();
                Ok(seed)
            })
        })
    }
}
