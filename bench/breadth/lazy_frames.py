"""The cases as Polars expressions, since its SQL lacks most of their functions."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from .shapes import BOTS, HOST, REQUEST, WIDE_NUMBERS

CART = pl.Struct({"cart": pl.List(pl.Struct({"sku": pl.String, "quantity": pl.Int32}))})


def top(frame: pl.LazyFrame, key: pl.Expr, measure: pl.Expr) -> pl.LazyFrame:
    return frame.group_by(k=key).agg(n=measure).sort("n", "k", descending=[True, False]).head(20)


def items(carts: pl.LazyFrame) -> pl.LazyFrame:
    return carts.select("cart").explode("cart").drop_nulls().unnest("cart")


def cases(tables: dict[str, pl.LazyFrame], out: Path) -> dict[str, Callable[[], pl.LazyFrame]]:
    logs, users, networks, campaigns, wide = (
        tables[name] for name in ["logs", "users", "networks", "campaigns", "wide"]
    )
    col, rows = pl.col, pl.len()
    size, moment, device, payload = col("bytes"), col("moment"), col("device").struct, col("payload").str
    total = size.sum()

    def split_visits() -> pl.LazyFrame:
        is_new = (moment.diff() > pl.duration(minutes=30)).fill_null(False)
        visits = logs.sort("moment", "id").select(visit=is_new.cast(pl.Int64).cum_sum().over("user_id"))
        return visits.select(rows, col("visit").max(), total=col("visit").sum())

    def rollup() -> pl.LazyFrame:
        finest = logs.group_by("country", "status").agg(rows, total).cache()
        sums = col("len", "bytes").sum()
        return pl.concat([finest, finest.group_by("country").agg(sums), finest.select(sums)], how="diagonal")

    def write(frame: pl.LazyFrame, partition: str | None = None) -> pl.LazyFrame:
        target = pl.PartitionBy(out, key=partition) if partition else out / "all.parquet"
        frame.sink_parquet(target, compression="snappy", mkdir=True)
        return pl.scan_parquet(out).select(rows)

    parts = logs.select(col("line").str.extract_groups(REQUEST)).unnest("line")
    running = [col("country") == col("market"), moment >= col("starts"), moment < col("ends")]
    return {
        "parse_lines": lambda: parts.group_by("1", col("3").cast(pl.Int32)).agg(col("4").cast(pl.Int64).sum()),
        "find_bots": lambda: logs.filter(col("line").str.contains(BOTS)).group_by("country").len(),
        "top_routes": lambda: top(logs, col("url").str.split("?").list.first().str.replace_all("[0-9]+", "N"), rows),
        "top_referrers": lambda: top(logs, col("referrer").str.extract(HOST), rows),
        "search_lines": lambda: logs.filter(col("line").str.to_lowercase().str.contains("checkout.*safari")).select(
            rows, size.max()
        ),
        "count_words": lambda: top(logs.select(col("search").str.split(" ")).explode("search"), col("search"), rows),
        "hourly_errors": lambda: logs.group_by(day=moment.dt.day(), hour=moment.dt.hour()).agg(
            rows, (col("status") >= 400).sum(), size.mean()
        ),
        "top_sessions": lambda: (
            logs.group_by("session").agg(total, rows).sort("bytes", "session", descending=[True, False]).head(10)
        ),
        "group_pairs": lambda: logs.group_by("user_id", "url").agg(total, n=rows).select(rows, col("n", "bytes").max()),
        "count_distinct": lambda: logs.select(col("ip", "session", "url").n_unique()),
        "distinct_by_country": lambda: logs.group_by("country").agg(col("user_id", "session").n_unique(), total),
        "distinct_rows": lambda: logs.select("referrer", "agent", "status").unique().select(rows),
        "percentiles": lambda: logs.group_by("country").agg(size.median(), high=size.quantile(0.99, "linear")),
        "rollup": rollup,
        "json_paths": lambda: logs.group_by(os=payload.json_path_match("$.device.os")).agg(
            payload.json_path_match("$.reply.millis").cast(pl.Int64).sum()
        ),
        "json_arrays": lambda: (
            items(logs.select(payload.json_decode(CART)).unnest("payload"))
            .group_by("quantity")
            .agg(rows, col("sku").max())
        ),
        "struct_fields": lambda: logs.group_by(device["os"]).agg(device["screen"].struct["width"].mean(), rows),
        "explode_carts": lambda: top(items(logs), col("sku"), col("quantity").sum()),
        "wide_aggregate": lambda: wide.filter(col("c3") < "value 11").group_by("c3").agg(col(WIDE_NUMBERS).max()),
        "wide_top": lambda: wide.filter(col("c0") % 7 == 1).sort("c1", "id", descending=[True, False]).head(20),
        "wide_copy": lambda: write(wide.filter(col("c0") % 2 == 0)),
        "split_visits": split_visits,
        "largest_per_user": lambda: logs.filter(size.rank("ordinal", descending=True).over("user_id") <= 3).select(
            rows, total
        ),
        "moving_sum": lambda: logs.sort("id").group_by("country").agg(size.rolling_sum(100, min_samples=1).max()),
        "skewed_join": lambda: (
            logs.join(users, on="user_id").group_by("plan").agg(rows, (size * col("score")).sum(), col("email").max())
        ),
        "self_join": lambda: (
            logs.join(logs, on="session")
            .filter(col("id") < col("id_right"))
            .group_by("status")
            .agg(rows, col("bytes_right").sum())
        ),
        "range_join": lambda: (
            logs.join_where(networks, col("ip") >= col("low"), col("ip") <= col("high"))
            .group_by("owner")
            .agg(rows, total)
        ),
        "interval_join": lambda: (
            logs.join_where(campaigns, *running).group_by("country").agg(rows, col("budget").sum())
        ),
        "anti_join": lambda: logs.join(logs.filter(col("status") == 500), on="session", how="anti").select(rows, total),
        "deep_page": lambda: (
            logs.select("id", "referrer").sort("referrer", "id", descending=[True, False]).slice(50_000, 100)
        ),
        "sorted_write": lambda: write(logs.select("session", "id", "url", "bytes").sort("session", "id")),
        "partitioned_write": lambda: write(
            logs.select("id", "user_id", "url", "agent", "bytes", day=moment.dt.date()), "day"
        ),
    }
