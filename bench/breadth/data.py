"""Makes the tables of a made-up web shop. Each value is a hash of its row's number, so every run makes the same."""

import subprocess
from pathlib import Path

from bench.breadth.shapes import WIDE_COLUMNS
from bench.files import literal

LOG_ROWS_PER_SCALE = 5_000_000
SECONDS = 30 * 24 * 3600
START = "TIMESTAMP_NTZ '2024-03-01 00:00:00'"
COUNTRIES = "US US US IN IN BR DE GB FR JP ID MX NG CA ES IT KR TR PL NL SE AU"
SECTIONS = "products products products search cart checkout account help blog images"
WORDS = "red blue wool linen shoes coat lamp table café größe kids sale new oak steel"
AGENTS = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/%d.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_%d like Mac OS X) AppleWebKit/605.1.15 Mobile Safari/604.1",
    "Mozilla/5.0 (X11; Linux x86_64; rv:%d.0) Gecko/20100101 Firefox",
    "Mozilla/5.0 (Linux; Android 14; K) AppleWebKit/537.36 Chrome/%d.0 Mobile Safari/537.36",
    "Mozilla/5.0 (compatible; ExampleBot/2.%d; +https://search.example/about)",
    "web-crawler/%d.1",
]


def draw(seed: object, below: object) -> str:
    return f"pmod(xxhash64(id, {seed}), {below})"


def pick(seed: int, choices: list[str]) -> str:
    return f"elt(1 + int({draw(seed, len(choices))}), {', '.join(map(repr, choices))})"


def logs(rows: int, users: int) -> str:
    words, agent = WORDS.split(), f"format_string({pick(1, AGENTS)}, {draw(2, 130)})"
    item = f"'sku', concat('SKU-', {draw('3, i', 50_000)}), 'quantity', int(1 + {draw('4, i', 5)})"
    return f"""
    SELECT *, format_string('%d.%d.%d.%d - user%d [%s] "%s %s HTTP/1.1" %d %d "%s" "%s"',
        ip >> 24, (ip >> 16) & 255, (ip >> 8) & 255, ip & 255, user_id, date_format(moment, 'dd/MMM/yyyy:HH:mm:ss'),
        {pick(5, ["GET", "GET", "GET", "POST", "PUT"])}, url, status, bytes, referrer, agent) AS line,
      to_json(struct(device, struct(status AS code, bytes % 977 AS millis) AS reply, cart)) AS payload
    FROM (SELECT id, {draw(6, 1 << 32)} AS ip, {agent} AS agent, {pick(7, COUNTRIES.split())} AS country,
      IF({draw(8, 10)} < 3, 0, {draw(9, f"1 + {draw(10, users)}")}) AS user_id,
      md5(string({draw(11, max(rows // 4, 1))})) AS session,
      {START} + (id * {SECONDS} DIV {rows} + {draw(12, 600)}) * INTERVAL 1 SECOND AS moment,
      concat('/', {pick(13, SECTIONS.split())}, '/', {draw(14, 20_000)}, '?page=', {draw(15, 40)}) AS url,
      concat('https://', {pick(16, ["www.", ""])}, {pick(17, words)}, {draw(18, 300)},
        '.example/', id % 9973) AS referrer,
      concat_ws(' ', {pick(19, words)}, {pick(20, words)}, concat('no', {draw(21, 5000)})) AS search,
      int({pick(22, ["200"] * 12 + ["301", "304", "404", "500"])}) AS status, {draw(23, 1_000_000)} AS bytes,
      named_struct('os', {pick(24, ["ios", "android", "windows", "linux"])},
        'screen', named_struct('width', int(320 + {draw(25, 1600)}), 'height', int(480 + {draw(26, 900)}))) AS device,
      transform(array_repeat(0, int({draw(27, 4)})), (zero, i) -> named_struct({item})) AS cart
    FROM range({rows}))"""


def wide(rows: int) -> str:
    kinds = ["int({})", "{} / 8", "{} * 1000003", "concat('value ', {} % 500)"]
    columns = (f"{kinds[n % 4].format(draw(n, 100_000))} AS c{n}" for n in range(WIDE_COLUMNS))
    return f"SELECT id, {', '.join(columns)} FROM range({rows})"


def tables(scale: float) -> dict[str, str]:
    rows = round(scale * LOG_ROWS_PER_SCALE)
    users, networks, campaigns = (max(rows // share, 1) for share in (10, 1000, 1000))
    block, campaign_seconds = (1 << 32) // networks, SECONDS * 40 // campaigns
    return {
        "logs": logs(rows, users),
        "users": f"""SELECT id AS user_id, concat('user', id, '@', {pick(1, WORDS.split())}, '.example') AS email,
            {pick(2, ["free", "free", "plus", "team"])} AS plan, {draw(3, 1000)} AS score FROM range({users})""",
        "networks": f"""SELECT id * {block} AS low, id * {block} + {draw(1, block)} AS high,
            concat('carrier ', {draw(2, 50)}) AS owner FROM range({networks})""",
        "campaigns": f"""SELECT *, starts + {draw("budget", campaign_seconds)} * INTERVAL 1 SECOND AS ends FROM (
            SELECT id, {pick(1, COUNTRIES.split())} AS market, {draw(2, 10_000)} AS budget,
              {START} + {draw(3, SECONDS)} * INTERVAL 1 SECOND AS starts FROM range({campaigns}))""",
        "wide": wide(max(rows // 20, 1)),
    }


def make(binary: Path, folder: Path, scale: float) -> None:
    """Writes the tables that are missing."""
    for name, query in tables(scale).items():
        if not (folder / name).exists():
            statement = f"INSERT OVERWRITE DIRECTORY {literal(folder / name, 'fulmen')} USING parquet {query}"
            subprocess.run([binary, "sql"], input=statement, text=True, check=True, stdout=subprocess.DEVNULL)
