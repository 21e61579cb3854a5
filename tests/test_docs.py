"""The parts of the manual that are generated from the program. FULMEN_UPDATE_DOCS=1 rewrites them."""

import json
import os
import re
import textwrap

from conftest import ROOT, run_fulmen


def query(sql):
    return [json.loads(line) for line in run_fulmen("sql", "--format", "json", "-e", sql).stdout.splitlines()]


def check_generated(page, text):
    path = ROOT / "docs" / page
    before, held, after = re.split(r"(?<=<!-- generated -->\n)|(?=<!-- end -->)", path.read_text())
    if os.environ.get("FULMEN_UPDATE_DOCS"):
        path.write_text(before + text + after)
    else:
        assert held == text, f"docs/{page} is out of date; run this test with FULMEN_UPDATE_DOCS=1"


def test_the_settings_page_lists_every_setting():
    cells = ([f"`{row['key']}`", row["value"] and f"`{row['value']}`", row["meaning"]] for row in query("SET -v"))
    check_generated(
        "settings.md",
        "| key | default | meaning |\n|---|---|---|\n" + "".join(f"| {' | '.join(row)} |\n" for row in cells),
    )


def test_the_compatibility_page_lists_every_function():
    names = " ".join(row["function"] for row in query("SHOW FUNCTIONS"))
    check_generated("compatibility.md", f"```text\n{textwrap.fill(names, 120, break_on_hyphens=False)}\n```\n")
