//! The rows that a client sends, in its plan or ahead of it as artifacts.

use bytes::Bytes;
use fulmen_analyzer::embed_plan;
use fulmen_ast as ast;
use fulmen_common::{Error, Field, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::fingerprint::hash_of;
use fulmen_plan::stored::{RowStoreWriter, Stored, StoredOrigin};
use fulmen_plan::{Column, Plan};

use super::Context;
use crate::connect::conditions::{invalid_plan, required};
use crate::connect::types::{into_fields, parse_type};
use crate::connect::{batches, codec, proto};

/// A batch without columns can claim any number of rows.
const MAX_ROWS: usize = i32::MAX as usize;

impl Context<'_> {
    pub(super) fn local(&self, local: &proto::LocalRelation) -> Result<ast::Relation> {
        let identity = hash_of((&local.data, &local.schema));
        store(identity, local.schema.as_deref(), local.data.iter().cloned().map(Ok)).map(embed_plan)
    }

    /// The block holds a whole `LocalRelation`.
    pub(super) fn cached_local(&self, hash: &str) -> Result<ast::Relation> {
        let identity = hash_of(hash);
        let read = || {
            let local = codec::decode::<proto::LocalRelation>(self.block(hash)?)?;
            store(identity, local.schema.as_deref(), local.data.into_iter().map(Ok))
        };
        self.session.remember(identity, read).map(embed_plan)
    }

    pub(super) fn chunked_local(&self, chunked: &proto::ChunkedCachedLocalRelation) -> Result<ast::Relation> {
        let identity = hash_of((&chunked.data_hashes, &chunked.schema_hash));
        let read = || {
            let schema = chunked.schema_hash.as_deref().map(|hash| self.block(hash)).transpose()?;
            let schema = schema.as_deref().map(String::from_utf8_lossy);
            store(identity, schema.as_deref(), chunked.data_hashes.iter().map(|hash| self.block(hash)))
        };
        self.session.remember(identity, read).map(embed_plan)
    }

    fn block(&self, hash: &str) -> Result<Bytes> {
        let path = self.session.artifact(&format!("cache/{hash}"));
        let path =
            path.ok_or_else(|| invalid_plan(format_args!("the session has no local data with the hash {hash}")))?;
        std::fs::read(path).map(Bytes::from).map_err(Error::internal)
    }
}

/// Each of `streams` is in Arrow's IPC format.
fn store(identity: u64, schema: Option<&str>, streams: impl Iterator<Item = Result<Bytes>>) -> Result<Plan> {
    let mut fields = schema.map(parse_type).transpose()?.map(into_fields);
    let start = |fields: &[Field]| {
        let schema = to_schema(&fields.iter().map(Column::of).collect::<Vec<_>>());
        RowStoreWriter::new(schema, Some(&fulmen_exec::memory::pool()))
    };
    let (mut writer, mut rows) = (None, 0_usize);
    for stream in streams {
        let (decoded, batches) = batches::decode(stream?, fields.take())?;
        let writer = writer.get_or_insert_with(|| start(&decoded));
        for batch in batches {
            rows = rows.saturating_add(batch.num_rows());
            if rows > MAX_ROWS {
                return Err(Error::unsupported(format_args!("local data of more than {MAX_ROWS} rows")));
            }
            writer.push(&batch)?;
        }
        fields = Some(decoded);
    }
    let fields = required(fields, "schema")?;
    let mut store = writer.unwrap_or_else(|| start(&fields)).finish();
    store.identity = identity;
    Ok(Stored::plan(store.into(), &fields, StoredOrigin::Local))
}
