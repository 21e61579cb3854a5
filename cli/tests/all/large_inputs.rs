//! The native paths that only many rows reach, and spilling, must agree with standard mode.

use crate::engine::{CRAMPED, Engine, NATIVE, STANDARD};

const VIEW: &str = "
    CREATE TEMPORARY VIEW t AS SELECT
        id,
        id DIV 3 AS rising,
        nullif(pmod(hash(id), 50000), 7) AS dense,
        CAST(hash(id % 150000) AS BIGINT) * 1000003 AS sparse,
        nullif(CAST(hash(id, 1) AS BIGINT) * hash(id, 2), hash(id, 1)) AS scattered,
        concat('name ', pmod(hash(id, 3), 90000)) AS name,
        CAST(nullif(id % 1000, 5) AS DECIMAL(18, 0)) * 100000000000000 AS amount,
        CAST(id % 11 AS INT) AS few
    FROM range(400000)";

const QUERIES: &[&str] = &[
    "SELECT rising, sum(amount), count(dense), min(name) FROM t GROUP BY 1",
    "SELECT CASE WHEN id % 5000 > 0 THEN rising END, few % 2, sum(id) FROM t GROUP BY 1, 2",
    "SELECT -rising, sum(dense) FILTER (WHERE few = 1) FROM t GROUP BY 1",
    "SELECT dense, sum(amount), max(sparse) FROM t GROUP BY 1",
    "SELECT scattered, sum(dense), count(*), max(name) FROM t GROUP BY 1",
    "SELECT dense % 5000, id > 390000, first(id), min(name), sum(amount), count(*) FROM t GROUP BY 1, 2",
    "SELECT CASE WHEN id % 200000 > 50 THEN (dense % 9000 + id DIV 32768 * 700) * 100003 END, first(id) FROM t GROUP BY 1",
    "SELECT substr(name, 1, 9), count(DISTINCT few), max(sparse), sum(id) FILTER (WHERE few = 1) FROM t GROUP BY 1",
    "SELECT sparse, name, dense, sum(id) FROM t GROUP BY 1, 2, 3",
    "SELECT name, first(id), first(dense, true), last(id) FROM t GROUP BY 1",
    "SELECT amount * 1000, CAST(dense AS DOUBLE), count(*) FROM t GROUP BY 1, 2",
    "SELECT few, count(DISTINCT name), sum(DISTINCT sparse), count(*) FROM t GROUP BY 1",
    "SELECT nullif(name, 'name 7'), few % 3, dense % 2, sum(id) FROM t GROUP BY ROLLUP (1, 2, 3)",
    "SELECT name, sum(n), count(*) FROM (
        SELECT nullif(name, 'name 7') AS name, count(*) AS n FROM t WHERE few < 3 GROUP BY 1, few
        UNION ALL SELECT nullif(name, 'name 8'), id FROM t WHERE few = 4
        UNION ALL SELECT concat(name, '1'), count(*) FROM t WHERE few > 8 GROUP BY 1) GROUP BY 1",
    "SELECT concat('a long beginning ', scattered), name, count(*) FROM t GROUP BY 1, 2",
    "SELECT nullif(string(id % 250000 * (id % 50)), '0'), string(id % 300000), few % 2, sum(id) FROM t GROUP BY 1, 2, 3",
    "SELECT nullif(string(sparse), '0'), count(*), max(name) FROM t GROUP BY 1",
    "SELECT a.id, b.id FROM t a JOIN t b ON a.sparse = b.sparse AND a.few < b.few",
    "SELECT a.id, b.name FROM t a FULL JOIN (SELECT * FROM t WHERE few < 9) b ON a.scattered = b.scattered",
    "SELECT a.id, b.id FROM t a LEFT JOIN t b ON a.name = b.name AND a.few = b.few + 1",
    "SELECT a.id, b.id FROM (FROM t |> WHERE id < 9000) a FULL JOIN (FROM t |> WHERE id % 700 = 0) b
        ON a.dense BETWEEN b.dense AND b.dense + b.few * b.few * b.few",
    "SELECT a.id, b.id FROM (FROM t |> WHERE id < 9000) a JOIN (FROM t |> WHERE id % 99 = 0) b
        ON a.few = b.few AND b.name > a.name AND b.name < concat(a.name, '9') AND b.amount / 3D <= a.amount",
    "SELECT id FROM t a WHERE id < 9000 AND NOT EXISTS (SELECT 1 FROM t b WHERE id % 800 = 0 AND b.dense > a.dense + 40000)",
    "SELECT id FROM t WHERE few > 4 AND sparse IN (SELECT sparse FROM t WHERE id % 3 = 0 OR few = 2)",
    "SELECT id, rank() OVER w, sum(amount) OVER w FROM t WINDOW w AS (PARTITION BY dense ORDER BY few DESC)",
    "SELECT id, max(id) OVER (PARTITION BY name, few) FROM t",
    "SELECT id, row_number() OVER (ORDER BY name, scattered, sparse, amount, id) FROM t",
    "SELECT * FROM (SELECT id, rank() OVER (PARTITION BY few ORDER BY dense) r FROM t) WHERE r <= 20",
    "SELECT * FROM (SELECT id, dense_rank() OVER (PARTITION BY few ORDER BY amount DESC) r FROM t) WHERE r < 4",
    "SELECT id FROM t ORDER BY dense DESC NULLS FIRST, name, id LIMIT 500",
    "SELECT id FROM t ORDER BY name DESC, id LIMIT 100000",
    "SELECT id FROM t WHERE few = 3 LIMIT 20000 OFFSET 10000",
];

#[test]
fn native_mode_and_spilling_agree_with_standard_mode() {
    let engines: Vec<_> = [STANDARD, NATIVE].into_iter().chain(CRAMPED).map(Engine::new).collect();
    engines.iter().for_each(|engine| drop(engine.run(VIEW).unwrap()));
    for sql in QUERIES {
        let columns = engines[0].run(&format!("SELECT * FROM ({sql}) LIMIT 0")).unwrap().fields.len();
        let names = (0..columns).map(|index| format!("c{index}")).collect::<Vec<_>>().join(", ");
        let digest = format!("SELECT count(*), sum(hash({names})) FROM ({sql}) AS result({names})");
        let expected = engines[0].run(&digest).unwrap().rows();
        assert_ne!(expected[0][0], "0", "{sql}");
        for engine in &engines[1..] {
            assert_eq!(engine.run(&digest).unwrap().rows(), expected, "{}: {sql}", engine.name);
        }
    }
}

#[test]
fn long_sorts_agree_with_standard_mode_and_keep_the_order_of_ties() {
    const KEYS: &[&str] = &[
        "name DESC, few",
        "few, dense NULLS LAST",
        "scattered DESC NULLS FIRST",
        "(amount - 3e16BD) * 1000 * few DESC, rising",
        "CASE few WHEN 1 THEN double('nan') WHEN 2 THEN -0D WHEN 3 THEN 0D ELSE sparse / 7D END, name",
        "nullif(substr(concat('a common beginning ', name), 1, 3 * few), 'a c') DESC, dense",
        "concat(repeat('x', 215 + few), name), dense",
        "id < 9",
    ];
    let [standard, native] = [STANDARD, NATIVE].map(Engine::new);
    [&standard, &native].iter().for_each(|engine| drop(engine.run(VIEW).unwrap()));
    for keys in KEYS {
        let sql = format!("SELECT id FROM t WHERE id < 120000 ORDER BY {keys}");
        assert!(native.run(&sql).unwrap().rows() == standard.run(&format!("{sql}, id")).unwrap().rows(), "{keys}");
    }
}

#[test]
fn the_groups_of_a_few_threads_come_in_the_order_of_the_input() {
    let engine = Engine::new(NATIVE);
    engine.run(VIEW).unwrap();
    let rows = engine.run("SELECT min(id) FROM t GROUP BY substr(name, 1, 9)").unwrap().rows();
    assert!(rows.len() > 5000 && rows.iter().map(|row| row[0].parse::<i64>().unwrap()).is_sorted());
}
