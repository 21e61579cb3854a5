//! Random scalar expressions.

use super::Random;

/// Types that can be compared with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Integer,
    Decimal,
    Float,
    String,
    Date,
    Timestamp,
    Boolean,
}

pub const FAMILIES: [Family; 10] = {
    use Family::{Boolean, Date, Decimal, Float, Integer, String, Timestamp};
    [Integer, Integer, Decimal, Decimal, Float, String, String, Date, Timestamp, Boolean]
};

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub family: Family,
    /// About the most rows that share a value, which bounds the size of a join.
    pub repeats: usize,
    /// Whether its sum is the same in any order.
    pub sums_exactly: bool,
    /// Some values that it holds, as SQL.
    pub literals: Vec<String>,
}

impl Column {
    pub fn derived(name: String, family: Family, repeats: usize) -> Self {
        Self { name, family, repeats, sums_exactly: family != Family::Float, literals: Vec::new() }
    }
}

pub struct Scope<'a> {
    pub random: &'a mut Random,
    pub columns: &'a [Column],
}

impl Scope<'_> {
    pub fn column(&mut self, family: Family) -> Option<Column> {
        let columns: Vec<_> = self.columns.iter().filter(|column| column.family == family).collect();
        (!columns.is_empty()).then(|| self.random.pick(&columns).clone())
    }

    pub fn expr(&mut self, family: Family, depth: usize) -> String {
        if depth == 0 || self.random.chance(25) {
            return match self.column(family) {
                Some(column) if self.random.chance(85) => column.name,
                _ => self.literal(family),
            };
        }
        let templates: &[&str] = match family {
            _ if self.random.chance(20) => &[
                "CASE WHEN {P} THEN {_} ELSE {_} END",
                "CASE WHEN {P} THEN {_} WHEN {P} THEN {_} END",
                "coalesce({_}, {_})",
                "nullif({_}, {_})",
                "if({P}, {_}, NULL)",
            ],
            Family::Integer => &[
                "({I} + {I})",
                "({I} - {I})",
                "({I} * {I})",
                "({I} % 7)",
                "({I} % {I})",
                "(- {I})",
                "abs({I})",
                "CAST({I} AS BIGINT)",
                "CAST({I} AS INT)",
                "CAST({M} AS INT)",
                "TRY_CAST({F} AS INT)",
                "TRY_CAST({I} AS SMALLINT)",
                "TRY_CAST({S} AS INT)",
                "length({S})",
                "year({D})",
                "month({D})",
            ],
            Family::Decimal => &[
                "({M} + {M})",
                "({M} - {M})",
                "({M} * {M})",
                "({M} * (1 - {M}))",
                "({M} / {M})",
                "({M} + {I})",
                "({M} * {I})",
                "(- {M})",
                "CAST({M} AS DECIMAL(12,1))",
                "CAST({M} AS DECIMAL(18,6))",
                "CAST({I} AS DECIMAL(15,2))",
                "TRY_CAST({M} AS DECIMAL(5,0))",
                "round({M}, 1)",
            ],
            Family::Float => &[
                "({F} + {F})",
                "({F} - {F})",
                "({F} * {F})",
                "({F} / {F})",
                "({I} / {I})",
                "CAST({M} AS DOUBLE)",
                "CAST({I} AS DOUBLE)",
            ],
            Family::String => &[
                "substring({S}, 1, 2)",
                "substring({S}, 2, 14)",
                "substring({S}, -3)",
                "upper({S})",
                "({S} || {S})",
                "CAST({I} AS STRING)",
            ],
            Family::Date => &["date_add({D}, 45)", "({D} - INTERVAL '1' MONTH)", "CAST({T} AS DATE)"],
            Family::Timestamp => &["CAST({D} AS TIMESTAMP)"],
            Family::Boolean => return self.predicate(depth),
        };
        let template = self.random.pick(templates);
        self.fill(template, family, depth - 1)
    }

    /// Replaces each `{X}` with an expression of the family that `X` stands for, or of `own` for `_`.
    fn fill(&mut self, template: &str, own: Family, depth: usize) -> String {
        let mut pieces = template.split('{');
        let mut text = pieces.next().unwrap().to_owned();
        for (hole, rest) in pieces.map(|piece| piece.split_once('}').unwrap()) {
            text += &match hole {
                "P" => self.predicate(depth),
                "I" => self.expr(Family::Integer, depth),
                "M" => self.expr(Family::Decimal, depth),
                "F" => self.expr(Family::Float, depth),
                "S" => self.expr(Family::String, depth),
                "D" => self.expr(Family::Date, depth),
                "T" => self.expr(Family::Timestamp, depth),
                _ => self.expr(own, depth),
            };
            text += rest;
        }
        text
    }

    pub fn predicate(&mut self, depth: usize) -> String {
        if depth > 0 && self.random.chance(50) {
            let template = self.random.pick(&[
                "({P} AND {P})",
                "({P} OR {P})",
                "({P} OR {P})",
                "(NOT {P})",
                "(({P} AND {P}) OR ({P} AND {P}))",
            ]);
            return self.fill(template, Family::Boolean, depth - 1);
        }
        let column = self.random.pick(self.columns);
        let left =
            if depth > 0 && self.random.chance(40) { self.expr(column.family, depth - 1) } else { column.name.clone() };
        let not = self.random.pick(&["", "", "NOT "]);
        let operator = self.random.pick(&["=", "<>", "<>", "<", "<=", ">", ">=", "<=>"]);
        match self.random.below(10) {
            0 => format!("({left} IS {}NULL)", self.random.pick(&["", "NOT ", "NOT "])),
            1 => format!("({left} {not}BETWEEN {} AND {})", self.near(&column), self.near(&column)),
            2 => {
                let values: Vec<_> = (0..self.random.pick(&[1, 3, 14])).map(|_| self.near(&column)).collect();
                format!("({left} {not}IN ({}))", values.join(", "))
            }
            3..6 if column.family == Family::String => {
                let patterns = [
                    "a%",
                    "%b",
                    "%a%",
                    "%a%b%",
                    "_",
                    "_b%",
                    "%é_%",
                    "%",
                    "",
                    "twelve bytes%",
                    "%\\\\%%",
                    "%teen byte%a",
                ];
                format!("({left} {not}LIKE '{}')", self.random.pick(&patterns))
            }
            3 | 4 => {
                let is_number = matches!(column.family, Family::Integer | Family::Decimal | Family::Float);
                let family =
                    if is_number && self.random.chance(30) { self.random.pick(&FAMILIES[..5]) } else { column.family };
                format!("({left} {operator} {})", self.expr(family, depth.saturating_sub(1)))
            }
            _ => format!("({left} {operator} {})", self.near(&column)),
        }
    }

    /// A literal that the column is likely to hold.
    fn near(&mut self, column: &Column) -> String {
        if column.literals.is_empty() || self.random.chance(15) {
            self.literal(column.family)
        } else {
            self.random.pick(&column.literals)
        }
    }

    fn literal(&mut self, family: Family) -> String {
        let (type_name, literals): (_, &[&str]) = match family {
            Family::Integer => ("INT", &["0", "1", "2", "-1", "7", "100", "2147483647", "3000000000"]),
            Family::Decimal => ("DECIMAL(5,2)", &["0.0", "1.00", "0.05", "-2.5", "99999.99", "0.000001"]),
            Family::Float => ("DOUBLE", &["0D", "1.25D", "-3D", "CAST('-0.0' AS DOUBLE)", "CAST('NaN' AS DOUBLE)"]),
            Family::String => ("STRING", &["''", "'a'", "'b'", "'ab'", "'é'", "'twelve bytes'", "'thirteen byte'"]),
            Family::Date => ("DATE", &["DATE '1997-05-19'", "DATE '1969-12-31'", "DATE '2024-02-29'"]),
            Family::Timestamp => {
                ("TIMESTAMP", &["TIMESTAMP '1970-01-01 00:00:00'", "TIMESTAMP '1999-12-31 23:59:59.5'"])
            }
            Family::Boolean => ("BOOLEAN", &["true", "false"]),
        };
        if self.random.chance(4) { format!("CAST(NULL AS {type_name})") } else { self.random.pick(literals).to_owned() }
    }
}
