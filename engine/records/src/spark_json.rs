//! The JSON form of Spark's types, as in `StructType.json()` and the footers of Spark's Parquet files.

use fulmen_common::{
    Collation, Condition, DataType, DayTimeField, Error, ErrorKind, Field, MAX_DECIMAL_PRECISION, Metadata, Result,
    Spatial, YearMonthField,
};
use itertools::Itertools;
use serde_json::{Map, Value as Json};

const INVALID_TYPE: Condition = Condition::new("INVALID_JSON_DATA_TYPE", "2203G", ErrorKind::IllegalArgument);
/// The key in a field's metadata that maps the paths of its strings to their collations.
const COLLATIONS: &str = "__COLLATIONS";

pub fn parse_type(text: &str) -> Result<DataType> {
    let json = serde_json::from_str(text)
        .map_err(|cause| INVALID_TYPE.error(format!("The text of a data type is not valid JSON: {cause}.")))?;
    from_json(&json, "", &Json::Null)
}

fn invalid(json: &Json) -> Error {
    INVALID_TYPE.error(format!("{json} does not describe a data type that Fulmen supports."))
}

fn from_json(json: &Json, path: &str, collations: &Json) -> Result<DataType> {
    if let Some(name) = json.as_str() {
        return match collations[path].as_str().filter(|_| name == "string") {
            Some(collation) => {
                Ok(Collation::parse(collation.split_once('.').map_or(collation, |(_, name)| name))?.data_type())
            }
            None if let Some((is_geography, crs)) = shape(name) => {
                Spatial::of_crs(is_geography, crs).map(DataType::Spatial)
            }
            None => from_name(name).ok_or_else(|| invalid(json)),
        };
    }
    let part = |key: &str, step: &str| from_json(&json[key], &format!("{path}.{step}"), collations);
    Ok(match json["type"].as_str() {
        Some("array") => DataType::Array {
            element: part("elementType", "element")?.into(),
            contains_null: json["containsNull"] != false,
        },
        Some("map") => DataType::Map {
            key: part("keyType", "key")?.into(),
            value: part("valueType", "value")?.into(),
            value_contains_null: json["valueContainsNull"] != false,
        },
        Some("struct") => {
            DataType::Struct(json["fields"].as_array().ok_or_else(|| invalid(json))?.iter().map(field).try_collect()?)
        }
        Some("udt") => from_json(&json["sqlType"], path, collations)?,
        _ => return Err(invalid(json)),
    })
}

fn field(json: &Json) -> Result<Field> {
    let name = json["name"].as_str().ok_or_else(|| invalid(json))?;
    let mut metadata = json["metadata"].as_object().cloned().unwrap_or_default();
    let data_type = from_json(&json["type"], name, &metadata.remove(COLLATIONS).unwrap_or_default())?;
    let metadata = Metadata((!metadata.is_empty()).then(|| Json::Object(metadata).to_string().into()));
    Ok(Field { metadata, ..Field::new(name, data_type, json["nullable"] != false) })
}

/// Whether a name is of a geography rather than a geometry, and its reference system.
fn shape(name: &str) -> Option<(bool, &str)> {
    let (kind, parameters) =
        name.strip_suffix(')').and_then(|open| open.split_once('(')).unwrap_or((name, Spatial::DEFAULT_CRS));
    match (kind, parameters.split_once(',')) {
        ("geometry" | "geography", None) => Some((kind == "geography", parameters.trim())),
        ("geography", Some((crs, edges))) if edges.trim() == "SPHERICAL" => Some((true, crs.trim())),
        _ => None,
    }
}

fn from_name(name: &str) -> Option<DataType> {
    let parameters = |prefix: &str| name.strip_prefix(prefix)?.strip_suffix(')').map(str::trim);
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
        "variant" => DataType::Variant,
        _ if name.starts_with("char") => DataType::Char(parameters("char(")?.parse().ok()?),
        _ if name.starts_with("varchar") => DataType::Varchar(parameters("varchar(")?.parse().ok()?),
        _ if name.starts_with("decimal") => decimal(parameters("decimal(")?)?,
        _ if name.starts_with("time(") => {
            DataType::Time(parameters("time(")?.parse().ok().filter(|&digits| digits <= 9)?)
        }
        _ if let Some(digits) = parameters("timestamp_ltz(").or(parameters("timestamp_ntz(")) => {
            let precision = digits.parse().ok().filter(|digits| (7..=9).contains(digits))?;
            DataType::NanoTimestamp { zoned: name.starts_with("timestamp_ltz"), precision }
        }
        _ if let Some(collation) = name.strip_prefix("string collate ") => {
            Collation::parse(collation).ok()?.data_type()
        }
        _ => return interval(name),
    })
}

fn decimal(parameters: &str) -> Option<DataType> {
    let (precision, scale) = parameters.split_once(',')?;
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

/// The text that Spark writes, with its order of keys.
pub fn type_json(data_type: &DataType) -> String {
    to_json(data_type, None, &mut Map::new())
}

/// Inside a field, which `path` starts with, collations go to `collations`.
#[recursive::recursive]
fn to_json(data_type: &DataType, path: Option<&str>, collations: &mut Map<String, Json>) -> String {
    let mut part =
        |part: &DataType, step: &str| to_json(part, path.map(|path| format!("{path}.{step}")).as_deref(), collations);
    let name = match (data_type, path) {
        (DataType::Array { element, contains_null }, _) => {
            let element = part(element, "element");
            return format!(r#"{{"type":"array","elementType":{element},"containsNull":{contains_null}}}"#);
        }
        (DataType::Map { key, value, value_contains_null: nulls }, _) => {
            let (key, value) = (part(key, "key"), part(value, "value"));
            return format!(r#"{{"type":"map","keyType":{key},"valueType":{value},"valueContainsNull":{nulls}}}"#);
        }
        (DataType::Struct(fields), _) => {
            return format!(r#"{{"type":"struct","fields":[{}]}}"#, fields.iter().map(field_json).join(","));
        }
        (DataType::Collated(collation), Some(path)) => {
            let provider = if collation.starts_with("UTF8_") { "spark" } else { "icu" };
            collations.insert(path.to_owned(), format!("{provider}.{collation}").into());
            "string"
        }
        (DataType::Spatial(kind), _) if kind.is_geography => &format!("geography({}, SPHERICAL)", kind.crs()),
        (DataType::Spatial(kind), _) => &format!("geometry({})", kind.crs()),
        (DataType::Byte, _) => "byte",
        (DataType::Short, _) => "short",
        (DataType::Int, _) => "integer",
        (DataType::Long, _) => "long",
        _ => &data_type.to_string(),
    };
    format!("\"{name}\"")
}

fn field_json(field: &Field) -> String {
    let mut collations = Map::new();
    let data_type = to_json(&field.data_type, Some(&field.name), &mut collations);
    let mut metadata: Map<String, Json> =
        field.metadata.0.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    if !collations.is_empty() {
        metadata.insert(COLLATIONS.to_owned(), collations.into());
    }
    let (name, nullable, metadata) = (Json::from(&*field.name), field.nullable, Json::from(metadata));
    format!(r#"{{"name":{name},"type":{data_type},"nullable":{nullable},"metadata":{metadata}}}"#)
}
