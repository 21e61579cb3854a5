//! Each test plans SQL over a small star schema, with the invariants checked after every pass.

mod estimates;
mod lightning;
mod print;
mod standard;
mod tables;

use fulmen_ast::Statement;
use fulmen_common::Settings;
use fulmen_common::settings::{DISABLED_RULES, ENGINE};
use fulmen_plan::Plan;

use self::tables::Tables;
use crate::passes::PASSES;
use crate::{Context, invariants, optimize};

fn plan(sql: &str, engine: &str, disabled: &str) -> Plan {
    let mut settings = Settings::default();
    settings.set(ENGINE.key, engine).unwrap();
    settings.set(DISABLED_RULES.key, disabled).unwrap();
    let tables = Tables::shared();
    let Statement::Query(query) = fulmen_parser::parse_statement(sql, &fulmen_common::Settings::default()).unwrap()
    else {
        panic!("{sql}")
    };
    let analyzed = fulmen_analyzer::analyze(&query, &*tables, &settings).unwrap();
    invariants::check(&analyzed).unwrap();
    let output = analyzed.output();
    let context = Context { settings: &settings, library: fulmen_functions::library(), sampler: &*tables };
    let optimized = optimize(analyzed, &context).unwrap_or_else(|error| panic!("{sql} without {disabled}: {error}"));
    assert_eq!(optimized.output(), output);
    optimized
}

/// The plan in one mode. It must depend on `rule`, and must stay valid without any one rule.
fn explain(engine: &str, rule: Option<&str>, sql: &str) -> String {
    let _kept = Tables::shared();
    let text = print::print(&plan(sql, engine, ""));
    let mut names: Vec<_> = PASSES.iter().map(|pass| pass.name).collect();
    names.sort_unstable();
    names.dedup();
    assert!(rule.is_none_or(|rule| names.contains(&rule)));
    for name in names {
        let without = print::print(&plan(sql, engine, name));
        assert!(rule != Some(name) || without != text, "{name} does not change\n{text}");
    }
    text
}
