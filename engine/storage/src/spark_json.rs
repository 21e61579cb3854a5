//! The JSON form of Spark's types, which Spark stores in Parquet footers.

use fulmen_common::{DataType, DayTimeField, Error, Field, MAX_DECIMAL_PRECISION, Result, YearMonthField};
use serde_json::Value as Json;

pub fn parse_type(text: &str) -> Result<DataType> {
    let json = serde_json::from_str(text).map_err(|error| Error::unsupported(format_args!("this schema: {error}")))?;
    from_json(&json)
}

fn from_json(json: &Json) -> Result<DataType> {
    let unsupported = || Error::unsupported(format_args!("the data type {json}"));
    if let Some(name) = json.as_str() {
        return from_name(name).ok_or_else(unsupported);
    }
    let flag = |json: &Json| json.as_bool().unwrap_or(true);
    Ok(match json["type"].as_str() {
        Some("array") => DataType::Array {
            element: from_json(&json["elementType"])?.into(),
            contains_null: flag(&json["containsNull"]),
        },
        Some("map") => DataType::Map {
            key: from_json(&json["keyType"])?.into(),
            value: from_json(&json["valueType"])?.into(),
            value_contains_null: flag(&json["valueContainsNull"]),
        },
        Some("struct") => {
            let field = |field: &Json| {
                let name = field["name"].as_str().ok_or_else(unsupported)?;
                if field["metadata"].get("__COLLATIONS").is_some() {
                    return Err(Error::unsupported(format_args!("the collation of the column `{name}`")));
                }
                Ok(Field::new(name, from_json(&field["type"])?, flag(&field["nullable"])))
            };
            DataType::Struct(
                json["fields"].as_array().ok_or_else(unsupported)?.iter().map(field).collect::<Result<_>>()?,
            )
        }
        Some("udt") => from_json(&json["sqlType"])?,
        _ => return Err(unsupported()),
    })
}

fn from_name(name: &str) -> Option<DataType> {
    Some(match name {
        "void" | "null" => DataType::Null,
        "boolean" => DataType::Boolean,
        "byte" => DataType::Byte,
        "short" => DataType::Short,
        "integer" => DataType::Int,
        "long" => DataType::Long,
        "float" => DataType::Float,
        "double" => DataType::Double,
        "decimal" => DataType::Decimal(10, 0),
        "string" => DataType::String,
        "binary" => DataType::Binary,
        "date" => DataType::Date,
        "timestamp" | "timestamp_ltz" => DataType::Timestamp,
        "timestamp_ntz" => DataType::TimestampNtz,
        "interval" => DataType::CalendarInterval,
        _ if name.starts_with("varchar(") || name.starts_with("char(") => DataType::String,
        _ => return decimal(name).or_else(|| interval(name)),
    })
}

fn decimal(name: &str) -> Option<DataType> {
    let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
    let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    ((1..=MAX_DECIMAL_PRECISION).contains(&precision) && scale <= precision)
        .then_some(DataType::Decimal(precision, scale))
}

fn interval(name: &str) -> Option<DataType> {
    use DayTimeField::{Day, Hour, Minute, Second};
    use YearMonthField::{Month, Year};
    let year_month =
        [(Year, Year), (Year, Month), (Month, Month)].map(|(start, end)| DataType::YearMonthInterval(start, end));
    let fields = [Day, Hour, Minute, Second];
    let day_time = fields.into_iter().flat_map(|start| {
        fields.into_iter().filter(move |end| start <= *end).map(move |end| DataType::DayTimeInterval(start, end))
    });
    year_month.into_iter().chain(day_time).find(|candidate| candidate.to_string() == name)
}
