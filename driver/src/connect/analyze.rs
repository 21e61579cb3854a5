//! The `AnalyzePlan` RPC.

use std::collections::BTreeSet;
use std::sync::Arc;

use fulmen_ast::ExplainMode;
use fulmen_common::{Field, Result};
use fulmen_plan::fingerprint::{Fingerprint, hash_of};
use fulmen_plan::stored::{Stored, StoredOrigin};
use fulmen_plan::{Node, Plan, to_uri};
use fulmen_session::{Query, StorageLevel, identifier, off_thread, schema_tree};
use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use super::conditions::{invalid_plan, required};
use super::lower::Context;
use super::proto;
use super::proto::analyze_plan_request::Analyze;
use super::proto::analyze_plan_request::explain::ExplainMode as WireMode;
use super::proto::analyze_plan_response::{self as response, Result as Answer};
use super::proto::plan::OpType;
use super::sessions::Client;
use super::types::{into_fields, parse_session_type, parse_type, schema_to_proto, storage_level, to_proto};

/// The release whose behaviour Fulmen has.
const SPARK_VERSION: &str = "4.3.0";

pub async fn answer(client: Arc<Client>, question: Analyze) -> Result<Answer> {
    let cancel = CancellationToken::new();
    let _stop_if_abandoned = cancel.clone().drop_guard();
    off_thread(move || answer_now(&client.context(&cancel), question)).await
}

fn answer_now(context: &Context, question: Analyze) -> Result<Answer> {
    let (session, cancel) = (context.session, context.cancel);
    let lower = |relation: Option<proto::Relation>| context.relation(&required(relation, "relation")?);
    let analyze = |plan: Option<proto::Plan>| -> Result<Query> {
        match required(plan.and_then(|plan| plan.op_type), "plan")? {
            OpType::Root(relation) => context.analyze(&relation),
            _ => Err(invalid_plan("only a relation can be analyzed")),
        }
    };
    Ok(match question {
        Analyze::Schema(request) => {
            Answer::Schema(response::Schema { schema: Some(schema_to_proto(&analyze(request.plan)?.fields())) })
        }
        Analyze::Explain(request) => {
            let mode = match request.explain_mode() {
                WireMode::Unspecified | WireMode::Simple => ExplainMode::Simple,
                WireMode::Extended => ExplainMode::Extended,
                WireMode::Codegen => ExplainMode::Codegen,
                WireMode::Cost => ExplainMode::Cost,
                WireMode::Formatted => ExplainMode::Formatted,
            };
            Answer::Explain(response::Explain { explain_string: analyze(request.plan)?.explain(mode, cancel)? })
        }
        Analyze::TreeString(request) => {
            let levels = request.level.filter(|&level| level > 0).map_or(usize::MAX, |level| level as usize);
            Answer::TreeString(response::TreeString {
                tree_string: schema_tree(analyze(request.plan)?.fields(), levels),
            })
        }
        Analyze::IsLocal(request) => {
            let is_local = matches!(
                analyze(request.plan)?.plan().node,
                Node::Values { .. } | Node::Stored(Stored { origin: StoredOrigin::Local, .. })
            );
            Answer::IsLocal(response::IsLocal { is_local })
        }
        Analyze::IsStreaming(request) => {
            analyze(request.plan)?;
            Answer::IsStreaming(response::IsStreaming { is_streaming: false })
        }
        Analyze::InputFiles(request) => {
            Answer::InputFiles(response::InputFiles { files: input_files(analyze(request.plan)?.plan()) })
        }
        Analyze::SparkVersion(_) => Answer::SparkVersion(response::SparkVersion { version: SPARK_VERSION.into() }),
        Analyze::DdlParse(request) => Answer::DdlParse(response::DdlParse {
            parsed: Some(to_proto(&parse_session_type(&request.ddl_string, &context.settings)?)),
        }),
        Analyze::JsonToDdl(request) => {
            let fields = into_fields(parse_type(&request.json_string)?);
            Answer::JsonToDdl(response::JsonToDdl { ddl_string: fields.iter().map(field_ddl).join(",") })
        }
        Analyze::SameSemantics(request) => {
            let result = semantics(&analyze(request.target_plan)?) == semantics(&analyze(request.other_plan)?);
            Answer::SameSemantics(response::SameSemantics { result })
        }
        Analyze::SemanticHash(request) => {
            Answer::SemanticHash(response::SemanticHash { result: semantics(&analyze(request.plan)?) as i32 })
        }
        Analyze::Persist(request) => {
            session.persist(&lower(request.relation)?, storage_level(request.storage_level))?;
            Answer::Persist(response::Persist {})
        }
        Analyze::Unpersist(request) => {
            session.unpersist(&lower(request.relation)?)?;
            Answer::Unpersist(response::Unpersist {})
        }
        Analyze::GetStorageLevel(request) => {
            let level = session.storage_level(&lower(request.relation)?)?.map(|level| {
                let StorageLevel { use_disk, use_memory, use_off_heap, deserialized, replication } = level;
                proto::StorageLevel { use_disk, use_memory, use_off_heap, deserialized, replication }
            });
            let storage_level = Some(level.unwrap_or(proto::StorageLevel { replication: 1, ..Default::default() }));
            Answer::GetStorageLevel(response::GetStorageLevel { storage_level })
        }
    })
}

fn semantics(query: &Query) -> u64 {
    let Fingerprint { rows, columns } = query.fingerprint();
    hash_of((rows.logic, columns))
}

fn input_files(plan: &Plan) -> Vec<String> {
    let mut files = BTreeSet::new();
    plan.visit(&mut |plan| {
        if let Node::Scan(scan) = &plan.node {
            files.extend(scan.table.files.iter().map(|file| to_uri(&file.path, "file://")));
        }
    });
    files.into_iter().collect()
}

fn field_ddl(field: &Field) -> String {
    format!("{} {}{}", identifier(&field.name), field.data_type.sql(), if field.nullable { "" } else { " NOT NULL" })
}
