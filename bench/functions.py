"""A query for each family of built-in functions, over one table of made-up web events."""

ROWS_PER_SCALE = 10_000_000

EVENTS = """
SELECT id, n, x, CAST(x AS DECIMAL(12, 2)) AS price, moment, CAST(moment AS DATE) AS day,
  CAST(moment AS STRING) AS moment_text, CAST(n AS STRING) AS number_text, n % 1000 AS shop,
  concat_ws(' ', first, second, substr(token, 1, 6), first) AS phrase,
  concat(first, '.', second, n % 977, '@', second, '.example') AS email,
  concat('https://', first, '.example/', second, '/', n % 10000, '?ref=', substr(token, 1, 4)) AS url,
  concat('{{"user":{{"name":"', first, '","age":', n % 90, '}},"tags":["', second, '"],"n":', n, '}}') AS json,
  concat_ws(',', n, first, n % 90) AS csv, concat('<e><a>', first, '</a><b>', n, '</b></e>') AS xml,
  array(n % 10, n % 1000, n % 7, n % 100, n % 13) AS numbers, map(first, n, 'other', n % 7) AS pairs
FROM (
  SELECT id, n, n / 997 AS x, md5(CAST(id AS STRING)) AS token,
    TIMESTAMP_NTZ '2020-01-01 00:00:00' + n * INTERVAL 13 SECOND AS moment,
    elt(1 + n % 7, 'amber', 'birch', 'Cobalt', 'dune', 'émeraude', 'fjord', 'garnet') AS first,
    elt(1 + n % 5, 'north', 'south', 'east', 'west', 'centre') AS second
  FROM (SELECT id, CAST(pmod(hash(id), 9999991) AS INT) AS n FROM range({rows}))
)
"""

# Spark's form, then DuckDB's if it differs. DuckDB's is empty where it has no such function.
EXPRESSIONS: dict[str, tuple[str, ...]] = {
    "math: powers": ("sqrt(x) + ln(x + 1) + pow(x, 1.5)",),
    "math: trigonometry": ("sin(x) * cos(x)",),
    "math: rounding": ("round(x, 2) + floor(x) + abs(x)",),
    "math: decimals": ("round(price * price, 1) + price",),
    "bitwise": ("bit_count(n) + (n & 255) + (n >> 3)",),
    "conditional": ("CASE WHEN n % 3 = 0 THEN greatest(n, shop) ELSE coalesce(nullif(shop, 5), 0) END",),
    "cast: from text": ("CAST(number_text AS INT)",),
    "cast: to text": ("CAST(x AS STRING)",),
    "cast: to timestamp": ("CAST(moment_text AS TIMESTAMP_NTZ)", "CAST(moment_text AS TIMESTAMP)"),
    "string: case": ("upper(phrase)",),
    "string: search": ("instr(phrase, 'th') + length(email)",),
    "string: edit": ("replace(lpad(trim(phrase), 30, '*'), 'e', 'EE')",),
    "string: concat": ("concat_ws('-', email, substr(phrase, 3, 8), reverse(number_text))",),
    "string: split": ("split_part(url, '/', 4)",),
    "string: distance": ("levenshtein(number_text, '1234567')",),
    "string: format": ("format_string('%s:%05d', email, shop)", "printf('%s:%05d', email, shop)"),
    "string: base64": ("base64(CAST(number_text AS BINARY))", "base64(encode(number_text))"),
    "regex: match": ("CAST(email RLIKE '[a-m]+[0-9]{3}@' AS INT)", "regexp_matches(email, '[a-m]+[0-9]{3}@')::INT"),
    "regex: extract": ("regexp_extract(email, '([a-z]+)([0-9]+)@', 2)",),
    "regex: replace": ("regexp_replace(phrase, '[0-9]+', '#')", "regexp_replace(phrase, '[0-9]+', '#', 'g')"),
    "date: fields": ("year(day) + month(day) + hour(moment)",),
    "date: arithmetic": ("last_day(add_months(day, 5))", "last_day(day + INTERVAL 5 MONTH)"),
    "date: truncate": ("day(date_trunc('week', moment))",),
    "date: format": ("date_format(moment, 'dd MMM yyyy HH:mm')", "strftime(moment, '%d %b %Y %H:%M')"),
    "date: parse": (
        "to_timestamp_ntz(moment_text, 'yyyy-MM-dd HH:mm:ss')",
        "strptime(moment_text, '%Y-%m-%d %H:%M:%S')",
    ),
    "date: zones": (
        "convert_timezone('UTC', 'Europe/Paris', moment)",
        "moment AT TIME ZONE 'UTC' AT TIME ZONE 'Europe/Paris'",
    ),
    "array: search": (
        "array_max(numbers) + int(array_contains(numbers, 3))",
        "list_max(numbers) + (3 IN numbers)::INT",
    ),
    "array: sort": ("sort_array(numbers)[2]", "list_sort(numbers)[3]"),
    "array: distinct": ("size(array_distinct(numbers))", "len(list_distinct(numbers))"),
    "array: from text": ("array_join(split(phrase, ' '), '+')", "array_to_string(string_split(phrase, ' '), '+')"),
    "map": ("pairs['other'] + size(map_keys(pairs))", "pairs['other'] + len(map_keys(pairs))"),
    "lambda: transform": (
        "array_max(transform(filter(numbers, v -> v > 2), v -> v + shop))",
        "list_max(list_transform(list_filter(numbers, lambda v: v > 2), lambda v: v + shop))",
    ),
    "lambda: fold": ("aggregate(numbers, 0, (a, v) -> a + v)", "list_reduce(numbers, lambda a, v: a + v, 0)"),
    "json: path": ("get_json_object(json, '$.user.name')", "json_extract_string(json, '$.user.name')"),
    "json: parse": (
        "from_json(json, 'user STRUCT<age INT>').user.age",
        """from_json(json, '{"user":{"age":"INT"}}').user.age""",
    ),
    "json: write": ("to_json(named_struct('n', n, 'email', email))", "to_json({n: n, email: email})::STRING"),
    "variant": ("variant_get(parse_json(json), '$.n', 'int')", "(json::JSON::VARIANT).n::INT"),
    "csv": ("from_csv(csv, 'n INT, name STRING, age INT').age", ""),
    "xml": ("from_xml(xml, 'a STRING, b INT').b", ""),
    "url": ("parse_url(url, 'QUERY', 'ref')", ""),
    "hash: murmur and xx": ("hash(email, n) + xxhash64(email) % 1000", ""),
    "hash: md5": ("md5(email)",),
    "hash: sha-256": ("sha2(email, 256)", "sha256(email)"),
}

QUERIES: dict[str, tuple[str, ...]] = {
    **{
        name: tuple(form and f"SELECT max({form}) FROM events" for form in forms) for name, forms in EXPRESSIONS.items()
    },
    "generator": (
        "SELECT sum(v) FROM events, LATERAL explode(numbers) t(v)",
        "SELECT sum(v) FROM (SELECT unnest(numbers) v FROM events)",
    ),
    "aggregate: moments": ("SELECT max(a) FROM (SELECT stddev(x) + corr(x, id) a FROM events GROUP BY shop)",),
    "aggregate: pick": ("SELECT max(a) FROM (SELECT max_by(email, id) a FROM events GROUP BY shop)",),
    "aggregate: median": ("SELECT max(a) FROM (SELECT median(x) a FROM events GROUP BY shop)",),
    "aggregate: collect": (
        "SELECT max(a) FROM (SELECT size(collect_set(day)) + size(collect_list(n)) a FROM events GROUP BY shop)",
        "SELECT max(a) FROM (SELECT len(list(DISTINCT day)) + len(list(n)) a FROM events GROUP BY shop)",
    ),
    "aggregate: sketch": ("SELECT max(a) > 0 FROM (SELECT approx_count_distinct(email) a FROM events GROUP BY shop)",),
    "window: rank": ("SELECT max(a) FROM (SELECT rank() OVER (PARTITION BY shop ORDER BY n) a FROM events)",),
    "window: lag": ("SELECT max(a) FROM (SELECT n - lag(n) OVER (PARTITION BY shop ORDER BY id) a FROM events)",),
    "window: sliding": (
        "SELECT max(a) FROM (SELECT sum(n) OVER (PARTITION BY shop ORDER BY id ROWS 20 PRECEDING) a FROM events)",
    ),
}


def events_sql(scale: float) -> str:
    return EVENTS.format(rows=round(scale * ROWS_PER_SCALE))


def queries_for(engine: str) -> dict[str, str]:
    return {name: forms[-1 if engine == "duckdb" else 0] for name, forms in QUERIES.items()}
