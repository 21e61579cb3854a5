//! Data types and lists of fields.

use fulmen_common::settings::{NANO_TIMESTAMPS, TIMESTAMP_TYPE};
use fulmen_common::{DataType, Field, MAX_DECIMAL_PRECISION, Metadata, Result};

use crate::errors;
use crate::lexer::{Kind, Token};
use crate::parser::Parser;

impl Parser<'_> {
    pub fn type_or_schema(&mut self) -> Result<DataType> {
        let second = self.ahead(1);
        let is_interval = self.at("INTERVAL") && second.is_any(&["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"]);
        let continues_type = is_interval || second.is_any(&["COLLATE", "WITH", "WITHOUT"]);
        if second.is(":") || second.is_identifier() && !continues_type {
            return Ok(DataType::Struct(self.list(Self::field)?.into()));
        }
        self.data_type()
    }

    pub fn data_type(&mut self) -> Result<DataType> {
        let start = self.peek();
        let name = if start.kind == Kind::Word && !self.at("IDENTIFIER (") {
            self.advance().text.to_owned()
        } else {
            self.identifier()?
        };
        let name = name.to_ascii_uppercase();
        let data_type = match name.as_str() {
            "VOID" => DataType::Null,
            "BOOLEAN" => DataType::Boolean,
            "TINYINT" | "BYTE" => DataType::Byte,
            "SMALLINT" | "SHORT" => DataType::Short,
            "INT" | "INTEGER" => DataType::Int,
            "BIGINT" | "LONG" => DataType::Long,
            "FLOAT" | "REAL" => DataType::Float,
            "DOUBLE" => DataType::Double,
            "STRING" => self.collated(DataType::String)?,
            "BINARY" => DataType::Binary,
            "DATE" => DataType::Date,
            "TIMESTAMP" | "TIMESTAMP_LTZ" | "TIMESTAMP_NTZ" if self.at("(") => self.precise_timestamp_type(start)?,
            "TIMESTAMP" if self.eat("WITHOUT TIME ZONE") => DataType::TimestampNtz,
            "TIMESTAMP" if self.eat("WITH LOCAL TIME ZONE") => DataType::Timestamp,
            "TIMESTAMP" if self.settings.is(&TIMESTAMP_TYPE, "TIMESTAMP_NTZ") => DataType::TimestampNtz,
            "TIMESTAMP" | "TIMESTAMP_LTZ" => DataType::Timestamp,
            "TIMESTAMP_NTZ" => DataType::TimestampNtz,
            "INTERVAL" => self.interval_type()?,
            "VARIANT" => DataType::Variant,
            "DECIMAL" | "DEC" | "NUMERIC" => self.decimal_type(start)?,
            "CHAR" | "CHARACTER" | "VARCHAR" if self.at("(") => {
                let length = self.parenthesized(Self::unsigned)?;
                self.collated(if name == "VARCHAR" { DataType::Varchar(length) } else { DataType::Char(length) })?
            }
            "CHAR" | "CHARACTER" | "VARCHAR" => {
                return Err(self.error_at(start, errors::MISSING_SIZE, format!("The type {name} needs a length.")));
            }
            "STRUCT" if self.eat("<>") || self.eat("< >") => DataType::Struct([].into()),
            "ARRAY" | "MAP" | "STRUCT" => self.nested(|parser| parser.nested_type(start, &name))?,
            "TIME" => self.time_type(start)?,
            "GEOMETRY" | "GEOGRAPHY" if self.at("(") => {
                let srid = self.parenthesized(|parser| (!parser.eat("ANY")).then(|| parser.unsigned()).transpose())?;
                DataType::Spatial(fulmen_common::Spatial::new(name == "GEOGRAPHY", srid.map(u32::cast_signed))?)
            }
            _ => return Err(self.error_at(start, errors::UNSUPPORTED_DATATYPE, format!("There is no type {name}."))),
        };
        if self.at("(") && self.ahead(1).kind == Kind::Number {
            return Err(self.error_at(start, errors::UNSUPPORTED_DATATYPE, format!("The type {name} takes no size.")));
        }
        Ok(data_type)
    }

    /// A string type, with the collation that may follow it.
    fn collated(&mut self, plain: DataType) -> Result<DataType> {
        Ok(match self.after("COLLATE", Self::name)? {
            Some(name) => match fulmen_common::Collation::parse(&name.join("."))?.data_type() {
                DataType::String => plain,
                collated => collated,
            },
            None => plain,
        })
    }

    fn nested_type(&mut self, start: Token<'_>, name: &str) -> Result<DataType> {
        if !self.eat("<") {
            let condition = match name {
                "ARRAY" => errors::INCOMPLETE_ARRAY,
                "MAP" => errors::INCOMPLETE_MAP,
                _ => errors::INCOMPLETE_STRUCT,
            };
            return Err(self.error_at(start, condition, format!("{name} needs its types, as in {name}<..>.")));
        }
        let data_type = match name {
            "ARRAY" => DataType::Array { element: self.data_type()?.into(), contains_null: true },
            "MAP" => {
                let key = self.data_type()?.into();
                self.expect(",")?;
                DataType::Map { key, value: self.data_type()?.into(), value_contains_null: true }
            }
            _ => DataType::Struct(self.list(Self::field)?.into()),
        };
        self.expect(">")?;
        Ok(data_type)
    }

    fn precise_timestamp_type(&mut self, start: Token<'_>) -> Result<DataType> {
        let precision = self.parenthesized(Self::unsigned)?;
        let zoned = match start.is("TIMESTAMP").then(|| self.eat_any(&["WITHOUT TIME ZONE", "WITH LOCAL TIME ZONE"])) {
            Some(Some(words)) => words != "WITHOUT TIME ZONE",
            Some(None) => !self.settings.is(&TIMESTAMP_TYPE, "TIMESTAMP_NTZ"),
            None => start.is("TIMESTAMP_LTZ"),
        };
        let precise = DataType::NanoTimestamp { zoned, precision: precision as u8 };
        match precision {
            6 => Ok(precise.in_micros()),
            7..=9 if self.settings.flag(&NANO_TIMESTAMPS) => Ok(precise),
            7..=9 => {
                Err(self.error_at(start, errors::NOT_ENABLED, format!("This type needs {}.", NANO_TIMESTAMPS.key)))
            }
            _ => Err(self.error_at(start, errors::TIMESTAMP_PRECISION, "A timestamp has 6 to 9 digits of a second.")),
        }
    }

    fn time_type(&mut self, start: Token<'_>) -> Result<DataType> {
        let precision = if self.at("(") { self.parenthesized(Self::unsigned)? } else { 6 };
        if precision > 9 {
            return Err(self.error_at(start, errors::TIME_PRECISION, "A TIME has 0 to 9 digits of a second."));
        }
        self.eat("WITHOUT TIME ZONE");
        Ok(DataType::Time(precision as u8))
    }

    fn decimal_type(&mut self, start: Token<'_>) -> Result<DataType> {
        let (mut precision, mut scale) = (10, 0);
        if self.eat("(") {
            precision = self.unsigned()?;
            scale = self.after(",", Self::unsigned)?.unwrap_or(0);
            self.expect(")")?;
        }
        if scale > precision {
            return Err(self.error_at(start, errors::DECIMAL_SCALE, "A decimal's scale cannot exceed its precision."));
        }
        if !(1..=MAX_DECIMAL_PRECISION.into()).contains(&precision) {
            let message = format!("A decimal has 1 to {MAX_DECIMAL_PRECISION} digits.");
            return Err(self.error_at(start, errors::DECIMAL_PRECISION, message));
        }
        Ok(DataType::Decimal(precision as u8, scale as u8))
    }

    pub fn field(&mut self) -> Result<Field> {
        let name = self.plain_identifier()?;
        self.eat(":");
        let mut field = Field::new(name, self.data_type()?, !self.eat("NOT NULL"));
        if let Some(comment) = self.after("COMMENT", Self::string)? {
            field.metadata = Metadata(Some(serde_json::json!({ "comment": comment }).to_string().into()));
        }
        Ok(field)
    }
}
