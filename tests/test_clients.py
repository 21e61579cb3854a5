"""Each supported version of PySpark, as the client and in the workers. `scripts/test` installs the older ones."""

import os
import sys
from pathlib import Path

import pytest
from conftest import ROOT, run_fulmen

OLDER = Path(os.environ.get("FULMEN_OLDER_CLIENTS", ROOT / ".venv" / "clients"))


@pytest.mark.parametrize(
    "python", [OLDER / "3.5/bin/python", OLDER / "4.0/bin/python", sys.executable], ids=["3.5", "4.0", "4.3"]
)
def test_a_job_runs(python, tmp_path):
    run_fulmen(
        "submit", ROOT / "tests/clients/tour.py", f"--conf=spark.pyspark.python={python}", "--", tmp_path / "out"
    )
