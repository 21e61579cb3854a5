"""Reads and writes of each file format, over the flat columns of the table of events."""

from pathlib import Path

COLUMNS = {
    "id": "BIGINT",
    "n": "INT",
    "x": "DOUBLE",
    "price": "DECIMAL(12, 2)",
    "day": "DATE",
    "phrase": "STRING",
    "email": "STRING",
}
ROWS = f"SELECT {', '.join(COLUMNS)} FROM events"
SUMMARY = f"SELECT count(*), {', '.join(f'max({name})' for name in COLUMNS)} FROM"
INPUT_FORMATS = ["csv", "json", "orc"]


def literal(path: Path, engine: str) -> str:
    text = str(path).replace("'", "''") if engine == "duckdb" else str(path).replace("\\", "\\\\").replace("'", "\\'")
    return f"'{text}'"


def write(form: str, path: Path, engine: str) -> str:
    if engine == "duckdb":
        options = f"FORMAT {form}, PER_THREAD_OUTPUT, OVERWRITE"
        return "" if form == "orc" else f"COPY ({ROWS}) TO {literal(path, engine)} ({options});\nSELECT 1"
    return f"INSERT OVERWRITE DIRECTORY {literal(path, engine)} USING {form} {ROWS};\nSELECT 1"


def read(form: str, path: Path, engine: str) -> str:
    if engine == "duckdb":
        options = f"columns = {COLUMNS}" + ", header = false" * (form == "csv")
        return "" if form == "orc" else f"{SUMMARY} read_{form}({literal(path / 'part-*', engine)}, {options})"
    schema = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
    view = f"CREATE OR REPLACE TEMP VIEW input ({schema}) USING {form} OPTIONS (path {literal(path, engine)})"
    return f"{view};\n{SUMMARY} input"


def inputs_sql(folder: Path) -> str:
    """Makes the files that are missing. Their names keep them from being taken for tables."""
    missing = (form for form in INPUT_FORMATS if not (folder / f"_{form}").exists())
    return ";\n".join(write(form, folder / f"_{form}", "fulmen") for form in missing)


def queries_for(engine: str, folder: Path) -> dict[str, str]:
    reads = {f"read {form}": read(form, folder / f"_{form}", engine) for form in INPUT_FORMATS}
    return reads | {f"write {form}": write(form, folder / f"_{engine}", engine) for form in ["parquet", *INPUT_FORMATS]}
