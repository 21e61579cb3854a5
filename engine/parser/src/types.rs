//! Data types and lists of fields.

use fulmen_common::{DataType, Field, MAX_DECIMAL_PRECISION, Result};

use crate::errors;
use crate::lexer::{Kind, Token};
use crate::parser::Parser;

impl Parser<'_> {
    pub fn type_or_schema(&mut self) -> Result<DataType> {
        let second = self.ahead(1);
        let is_interval = self.at("INTERVAL") && second.is_any(&["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"]);
        if second.is(":") || second.is_identifier() && !is_interval && !second.is("COLLATE") {
            return Ok(DataType::Struct(self.list(Self::field)?.into()));
        }
        self.data_type()
    }

    pub fn data_type(&mut self) -> Result<DataType> {
        let start = self.peek();
        let name = self.identifier()?.to_ascii_uppercase();
        let data_type = match name.as_str() {
            "VOID" => DataType::Null,
            "BOOLEAN" => DataType::Boolean,
            "TINYINT" | "BYTE" => DataType::Byte,
            "SMALLINT" | "SHORT" => DataType::Short,
            "INT" | "INTEGER" => DataType::Int,
            "BIGINT" | "LONG" => DataType::Long,
            "FLOAT" | "REAL" => DataType::Float,
            "DOUBLE" => DataType::Double,
            "STRING" => DataType::String,
            "BINARY" => DataType::Binary,
            "DATE" => DataType::Date,
            "TIMESTAMP" if self.eat("WITHOUT TIME ZONE") => DataType::TimestampNtz,
            "TIMESTAMP" | "TIMESTAMP_LTZ" => DataType::Timestamp,
            "TIMESTAMP_NTZ" => DataType::TimestampNtz,
            "INTERVAL" => self.interval_type()?,
            "DECIMAL" | "DEC" | "NUMERIC" => self.decimal_type(start)?,
            "CHAR" | "CHARACTER" | "VARCHAR" if self.at("(") => {
                self.parenthesized(Self::size_parameter)?;
                DataType::String
            }
            "CHAR" | "CHARACTER" | "VARCHAR" => {
                return Err(self.error_at(start, errors::MISSING_SIZE, format!("The type {name} needs a length.")));
            }
            "STRUCT" if self.eat("<>") || self.eat("< >") => DataType::Struct([].into()),
            "ARRAY" | "MAP" | "STRUCT" => self.nested(|parser| parser.nested_type(&name))?,
            "VARIANT" | "TIME" | "GEOMETRY" | "GEOGRAPHY" => return Err(self.unsupported(&format!("the type {name}"))),
            _ => return Err(self.error_at(start, errors::UNSUPPORTED_DATATYPE, format!("There is no type {name}."))),
        };
        self.refuse(&["COLLATE"])?;
        Ok(data_type)
    }

    fn nested_type(&mut self, name: &str) -> Result<DataType> {
        self.expect("<")?;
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

    fn decimal_type(&mut self, start: Token<'_>) -> Result<DataType> {
        let (mut precision, mut scale) = (10, 0);
        if self.eat("(") {
            precision = self.size_parameter()?;
            scale = self.after(",", Self::size_parameter)?.unwrap_or(0);
            self.expect(")")?;
        }
        if !(1..=MAX_DECIMAL_PRECISION.into()).contains(&precision) || scale > precision {
            let message =
                format!("A decimal has 1 to {MAX_DECIMAL_PRECISION} digits, and no more than that in its scale.");
            return Err(self.error_at(start, errors::DECIMAL_PRECISION, message));
        }
        Ok(DataType::Decimal(precision as u8, scale as u8))
    }

    fn size_parameter(&mut self) -> Result<u32> {
        let token = self.peek();
        let size =
            token.text.parse().ok().filter(|_| token.kind == Kind::Number).ok_or_else(|| self.expected("a size"))?;
        self.advance();
        Ok(size)
    }

    pub fn field(&mut self) -> Result<Field> {
        let name = self.identifier()?;
        self.eat(":");
        let field = Field::new(name, self.data_type()?, !self.eat("NOT NULL"));
        self.after("COMMENT", Self::string)?;
        Ok(field)
    }
}
