"""The manual and `--help`: their commands, their links, and the parts that FULMEN_UPDATE_DOCS=1 generates."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap

import pytest
from conftest import BIN, DEADLINE, ROOT, run_fulmen

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BINARIES = ["fulmen", "fulmen-controlplane", "fulmen-driver", "fulmen-executor"]
BLOCK = re.compile(r"^(?:<!-- (not run: .+|run) -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)

# A reader waits for a server before typing the next command.
PRELUDE = """
set -eo pipefail
trap 'status=$?; set +ex; kill -INT $(jobs -p) 2>/dev/null; wait; cat server-*.log 2>/dev/null; exit $status' EXIT
ready() {
    local line='Listening on|Dataproc REST on|Registered as'
    [ "$2" != fulmen-executor ] || line='Joined as'
    until grep -qE "^($line)" "$1"; do kill -0 $! && sleep 0.02 || return; done
}
"""


def script_of(page):
    parts = []
    for mark, language, text in BLOCK.findall(page.read_text()):
        if (mark, language) == ("run", "python"):
            parts.append(f"python - <<'END_OF_PYTHON'\n{text}END_OF_PYTHON\n")
        elif (mark, language) == ("", "sh"):
            parts.append(text)

    def waiting(match):
        log = f"server-{match.start()}.log"
        return f": >{log}; {match[1]} >{log} 2>&1 &\nready {log} {match[1].split()[0]}"

    return re.sub(r"^((?:.*\\\n)*.*) &(?: +#.*)?$", waiting, "".join(parts), flags=re.MULTILINE)


@pytest.mark.isolated
@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_the_commands_of_a_page_run(page, tmp_path, tpch):
    shutil.copytree(tpch, tmp_path / "data" / "tpch")
    (tmp_path / "job.py").write_text("from pyspark.sql import *\nSparkSession.builder.getOrCreate().range(3).show()")
    (tmp_path / "report.sql").write_text("SELECT id % 2 AS odd, count(*) AS n FROM range(9) GROUP BY ALL;")
    path = os.pathsep.join([str(BIN), os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "python"), "HOME": str(tmp_path)}
    command = ["bash", "-c", PRELUDE + script_of(page)]
    subprocess.run(command, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, timeout=DEADLINE, check=True)


def help_of(binary, *words):
    """Unknown commands, options and values are refused before `--help` is reached."""
    done = subprocess.run([BIN / binary, *words, "--help"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{binary} {shlex.join(words)}: {done.stderr}"
    return done.stdout


def check_options(commands):
    for line in re.findall(r"^ *(fulmen[- ].*)", commands.replace("\\\n", " "), re.MULTILINE):
        help_of(*shlex.split(re.split(r" (?:--|[|>&]|2>\S*)(?: |$)", line)[0], comments=True))


def test_the_commands_that_cannot_run_here_have_real_options():
    for page in PAGES:
        for mark, _, text in BLOCK.findall(page.read_text()):
            if mark.startswith("not run"):
                check_options(text)


@pytest.mark.parametrize("binary", BINARIES)
def test_every_command_has_examples_with_real_options(binary):
    waiting = [[binary]]
    for words in waiting:
        text, _, examples = help_of(*words).partition("\nExamples:\n")
        assert " ".join(words) in examples
        check_options(examples)
        commands = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
        waiting += [[*words, name] for name in re.findall(r"^  (\S+)", commands, re.MULTILINE) if name != "help"]


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", BLOCK.sub("", page.read_text())):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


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
