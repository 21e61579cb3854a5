//! `spark.read.csv`, `json` and `xml` of a DataFrame of strings.

use arrow::array::AsArray;
use fulmen_analyzer::embed_plan;
use fulmen_ast as ast;
use fulmen_common::{Condition, ErrorKind, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::fingerprint::hash_of;
use fulmen_plan::stored::{RowStoreWriter, Stored, StoredOrigin};
use fulmen_plan::{Column, new_batch};
use fulmen_records::{Format, Options, parse_strings};
use itertools::Itertools;

use super::Lowering;
use crate::connect::conditions::invalid_plan;
use crate::connect::proto;
use crate::connect::proto::parse::ParseFormat;
use crate::connect::types::{from_proto, into_fields};

const NOT_ONE_COLUMN: Condition = Condition::new("DATAFRAME_INPUT_NOT_SINGLE_COLUMN", "42K09", ErrorKind::Analysis);
const NOT_STRINGS: Condition = Condition::new("DATAFRAME_INPUT_NOT_STRING_TYPE", "42K09", ErrorKind::Analysis);

impl<'a> Lowering<'a> {
    /// The strings are parsed in the driver, at once, because they may decide the columns.
    pub(super) fn parse(&self, request: &'a proto::Parse) -> Result<ast::Relation> {
        let format = match request.format() {
            ParseFormat::Csv => Format::Csv,
            ParseFormat::Json => Format::Json,
            ParseFormat::Xml => Format::Xml,
            ParseFormat::Unspecified => return Err(invalid_plan("it parses text in no format")),
        };
        let input = self.context.session.analyze(&self.input(&request.input)?)?;
        let fields = input.fields();
        if !matches!(fields.as_slice(), [only] if only.data_type.is_string()) {
            let condition = if fields.len() == 1 { NOT_STRINGS } else { NOT_ONE_COLUMN };
            return Err(condition.error("A DataFrame that is read as text must have one column, of strings."));
        }
        let batches = input.collect(self.context.cancel)?;
        let records = batches.iter().flat_map(|batch| batch.column(0).as_string_view()).collect_vec();
        let options = request.options.iter().collect::<Options>().in_session(&self.context.settings);
        let declared = request.schema.as_ref().map(from_proto).transpose()?.map(into_fields);
        let identity = hash_of((request.format, &records, &declared, options.iter().collect_vec()));

        let (fields, rows) = parse_strings(format, records, declared, &options)?;
        let schema = to_schema(&fields.iter().map(Column::of).collect_vec());
        let mut writer = RowStoreWriter::new(schema.clone(), Some(&fulmen_exec::memory::pool()));
        writer.push(&new_batch(&schema, rows.columns, rows.count)?)?;
        let mut store = writer.finish();
        store.identity = identity;
        Ok(embed_plan(Stored::plan(store.into(), &fields, StoredOrigin::Local)))
    }
}
