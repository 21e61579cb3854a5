"""Finds the queries: in a folder of .sql files, or in DuckDB's extension packages."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# An extension loads only into the DuckDB of its own version, so both are installed apart from the peer.
EXTENSION_VERSION = "1.5.5"

EXPORT = """
import json, pathlib, sys
packages, suite = sys.argv[1:]
sys.path.insert(0, packages)
import duckdb
database = duckdb.connect()
database.load_extension(str(next(pathlib.Path(packages).rglob(f"{suite}.duckdb_extension"))))
print(json.dumps(database.execute(f"FROM {suite}_queries()").fetchall()))
"""


def from_folder(folder: Path) -> dict[str, str]:
    """By name, with q2 before q10."""
    files = sorted(folder.glob("*.sql"), key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(9), file.stem))
    return {file.stem: file.read_text().strip().removesuffix(";") for file in files}


def fetch(suite: str, folder: Path) -> None:
    """Writes the suite's queries to `folder`, with Spark's quotes around names."""
    with tempfile.TemporaryDirectory() as packages:
        pins = [f"{package}=={EXTENSION_VERSION}" for package in ("duckdb", f"duckdb-extension-{suite}")]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
        subprocess.run([*pip, "--target", packages, *pins], check=True)
        exported = subprocess.check_output([sys.executable, "-c", EXPORT, packages, suite])
    folder.mkdir(parents=True, exist_ok=True)
    for number, sql in json.loads(exported):
        (folder / f"q{number}.sql").write_text(sql.replace('"', "`"))
