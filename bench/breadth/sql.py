"""The cases as SQL: Spark's form, then DuckDB's if it differs. `$OUT` stands for a fresh folder."""

from .shapes import BOTS, CART_TYPE, HOST, REQUEST, WIDE_NUMBERS

WRITTEN = "SELECT count(*) FROM parquet.`$OUT`"
DUCKDB_WRITTEN = "SELECT count(*) FROM '$OUT/**/*.parquet'"
BY_SESSION = "SELECT session, id, url, bytes FROM logs ORDER BY session, id"
BY_DAY = "SELECT id, user_id, url, agent, bytes, CAST(moment AS DATE) AS day FROM logs"
VISITS = """SELECT count(*), max(visit), sum(visit) FROM (
    SELECT sum(CASE WHEN moment > before + INTERVAL 30 MINUTE THEN 1 ELSE 0 END)
      OVER (PARTITION BY user_id ORDER BY moment, id ROWS UNBOUNDED PRECEDING) AS visit
    FROM (SELECT id, user_id, moment, lag(moment) OVER (PARTITION BY user_id ORDER BY moment, id) AS before
      FROM logs) a) b"""


def top(what: str, source: str = "logs") -> str:
    return f"SELECT {what} AS k, count(*) AS n FROM {source} GROUP BY 1 ORDER BY n DESC, k LIMIT 20"


def write(query: str) -> tuple[str, str]:
    return (
        f"INSERT OVERWRITE DIRECTORY '$OUT' USING parquet {query};\n{WRITTEN}",
        f"COPY ({query}) TO '$OUT' (FORMAT parquet, FILE_SIZE_BYTES '1GB');\n{DUCKDB_WRITTEN}",
    )


CASES: dict[str, tuple[str, ...]] = {
    "parse_lines": (
        f"""SELECT regexp_extract(line, '{REQUEST}', 1), CAST(regexp_extract(line, '{REQUEST}', 3) AS INT),
        sum(CAST(regexp_extract(line, '{REQUEST}', 4) AS BIGINT)) FROM logs GROUP BY 1, 2""",
    ),
    "find_bots": (
        f"SELECT country, count(*) FROM logs WHERE line RLIKE '{BOTS}' GROUP BY 1",
        f"SELECT country, count(*) FROM logs WHERE regexp_matches(line, '{BOTS}') GROUP BY 1",
    ),
    "top_routes": (
        top("regexp_replace(split_part(url, '?', 1), '[0-9]+', 'N')"),
        top("regexp_replace(split_part(url, '?', 1), '[0-9]+', 'N', 'g')"),
    ),
    "top_referrers": (top(f"regexp_extract(referrer, '{HOST}', 1)"),),
    "search_lines": ("SELECT count(*), max(bytes) FROM logs WHERE lower(line) LIKE '%checkout%safari%'",),
    "count_words": (
        top("word", "(SELECT explode(split(search, ' ')) AS word FROM logs)"),
        top("word", "(SELECT unnest(string_split(search, ' ')) AS word FROM logs)"),
    ),
    "hourly_errors": (
        """SELECT dayofmonth(moment), hour(moment), count(*), sum(CASE WHEN status >= 400 THEN 1 ELSE 0 END), avg(bytes)
        FROM logs GROUP BY 1, 2""",
    ),
    "top_sessions": (
        "SELECT session, sum(bytes) AS total, count(*) FROM logs GROUP BY 1 ORDER BY total DESC, session LIMIT 10",
    ),
    "group_pairs": (
        """SELECT count(*), max(n), max(total)
        FROM (SELECT count(*) AS n, sum(bytes) AS total FROM logs GROUP BY user_id, url) a""",
    ),
    "count_distinct": ("SELECT count(DISTINCT ip), count(DISTINCT session), count(DISTINCT url) FROM logs",),
    "distinct_by_country": (
        "SELECT country, count(DISTINCT user_id), count(DISTINCT session), sum(bytes) FROM logs GROUP BY 1",
    ),
    "distinct_rows": ("SELECT count(*) FROM (SELECT DISTINCT referrer, agent, status FROM logs) a",),
    "percentiles": (
        "SELECT country, median(bytes), percentile(bytes, 0.99) FROM logs GROUP BY 1",
        "SELECT country, median(bytes), quantile_cont(bytes, 0.99) FROM logs GROUP BY 1",
    ),
    "rollup": ("SELECT country, status, count(*), sum(bytes) FROM logs GROUP BY ROLLUP (country, status)",),
    "json_paths": (
        """SELECT get_json_object(payload, '$.device.os'),
        sum(CAST(get_json_object(payload, '$.reply.millis') AS BIGINT)) FROM logs GROUP BY 1""",
        "SELECT payload ->> '$.device.os', sum((payload ->> '$.reply.millis')::BIGINT) FROM logs GROUP BY 1",
    ),
    "json_arrays": (
        f"""SELECT item.quantity, count(*), max(item.sku)
        FROM (SELECT explode(from_json(payload, '{CART_TYPE}').cart) AS item FROM logs) GROUP BY 1""",
        """SELECT item.quantity, count(*), max(item.sku) FROM (SELECT
        unnest(from_json(payload, '{"cart": [{"sku": "VARCHAR", "quantity": "INT"}]}').cart) AS item
        FROM logs) GROUP BY 1""",
    ),
    "struct_fields": ("SELECT device.os, avg(device.screen.width), count(*) FROM logs GROUP BY 1",),
    "explode_carts": tuple(
        f"""SELECT item.sku AS k, sum(item.quantity) AS n FROM (SELECT {explode}(cart) AS item FROM logs)
        GROUP BY 1 ORDER BY n DESC, k LIMIT 20"""
        for explode in ("explode", "unnest")
    ),
    "wide_aggregate": (
        f"SELECT c3, {', '.join(f'max({name})' for name in WIDE_NUMBERS)} FROM wide WHERE c3 < 'value 11' GROUP BY 1",
    ),
    "wide_top": ("SELECT * FROM wide WHERE c0 % 7 = 1 ORDER BY c1 DESC, id LIMIT 20",),
    "wide_copy": write("SELECT * FROM wide WHERE c0 % 2 = 0"),
    "split_visits": (VISITS,),
    "largest_per_user": (
        """SELECT count(*), sum(bytes) FROM (SELECT bytes,
        row_number() OVER (PARTITION BY user_id ORDER BY bytes DESC) AS place FROM logs) a WHERE place <= 3""",
    ),
    "moving_sum": (
        """SELECT country, max(recent) FROM (SELECT country,
        sum(bytes) OVER (PARTITION BY country ORDER BY id ROWS 99 PRECEDING) AS recent FROM logs) a GROUP BY 1""",
    ),
    "skewed_join": (
        "SELECT plan, count(*), sum(bytes * score), max(email) FROM logs JOIN users USING (user_id) GROUP BY 1",
    ),
    "self_join": (
        """SELECT a.status, count(*), sum(b.bytes) FROM logs a JOIN logs b ON a.session = b.session AND a.id < b.id
        GROUP BY 1""",
    ),
    "range_join": ("SELECT owner, count(*), sum(bytes) FROM logs JOIN networks ON ip BETWEEN low AND high GROUP BY 1",),
    "interval_join": (
        """SELECT country, count(*), sum(budget) FROM logs
        JOIN campaigns ON country = market AND moment >= starts AND moment < ends GROUP BY 1""",
    ),
    "anti_join": (
        """SELECT count(*), sum(bytes) FROM logs a
        WHERE NOT EXISTS (SELECT 1 FROM logs b WHERE b.session = a.session AND b.status = 500)""",
    ),
    "deep_page": ("SELECT id, referrer FROM logs ORDER BY referrer DESC, id LIMIT 100 OFFSET 50000",),
    "sorted_write": write(BY_SESSION),
    "partitioned_write": (
        f"""CREATE TABLE days USING parquet PARTITIONED BY (day) LOCATION '$OUT' AS {BY_DAY};
DROP TABLE days;\n{WRITTEN}""",
        f"COPY ({BY_DAY}) TO '$OUT' (FORMAT parquet, PARTITION_BY day);\n{DUCKDB_WRITTEN}",
    ),
}


def queries_for(engine: str) -> dict[str, str]:
    return {name: forms[-1 if engine == "duckdb" else 0] for name, forms in CASES.items()}
