"""`--properties-file`."""

import json
import random

from conftest import Server, run_fulmen

TEXT = r"""
# a comment \
a.spaces   one two
  ! another
a.equals=x=y
a.colon : z
a.empty
a.long = first, \
         # second
a.odd\ key\=\u0041 = \ud83d\ude00\t\\
a.twice 1
a.twice 2
a.overridden file
"""


def settings_from(file, *options):
    printed = run_fulmen("sql", "--properties-file", file, *options, "--format", "json", "-e", "SET").stdout
    pairs = map(json.loads, printed.split("\n")[:-1])
    return {pair["key"].removeprefix("a."): pair["value"] for pair in pairs if pair["key"].startswith("a.")}


def test_it_is_read_as_java_reads_it_and_conf_wins(tmp_path):
    file = tmp_path / "spark-defaults.conf"
    file.write_text(TEXT, newline="\r\n")
    assert settings_from(file, "--conf", "a.overridden=option") == {
        "spaces": "one two",
        "equals": "x=y",
        "colon": "z",
        "empty": "",
        "long": "first, # second",
        "odd key=A": "\U0001f600\t\\",
        "twice": "2",
        "overridden": "option",
    }


def test_any_text_survives_escaping(tmp_path):
    dice = random.Random(7)
    escapes = {" ": r"\ ", "=": r"\=", ":": r"\:", "\\": r"\\", "\n": r"\n", "#": "#", "u": "u", "é": r"\u00e9"}

    def text():
        return "".join(dice.choices(list(escapes), k=dice.randrange(12)))

    def escaped(text):
        return "".join(escapes.get(letter, letter) + dice.choice(["", "", "\\\n   "]) for letter in text)

    pairs = {f"{number}{text()}.": f"<{text()}>" for number in range(200)}
    lines = [f"a.{escaped(key)}{dice.choice(['=', ' = ', ':'])}{escaped(value)}\n" for key, value in pairs.items()]
    (tmp_path / "conf").write_text("".join(line.replace("\\\n   \n", "\n") for line in lines))
    assert settings_from(tmp_path / "conf") == pairs


def test_a_server_starts_each_session_with_it(start, tmp_path):
    (tmp_path / "conf").write_text("spark.sql.session.timeZone Asia/Tokyo\n")
    server = start(Server, "--properties-file", tmp_path / "conf")
    assert server.session().sql("SELECT current_timezone()").first()[0] == "Asia/Tokyo"


def test_a_bad_file_is_refused_without_being_quoted(tmp_path):
    (tmp_path / "escape").write_text("\nkey secret\\u12")
    (tmp_path / "value").write_text("spark.fulmen.execution fast")
    for name, message in [("absent", "cannot read"), ("escape", "line 2"), ("value", "one of auto, local, staged")]:
        done = run_fulmen("sql", "--properties-file", tmp_path / name, "-e", "SELECT 1", check=False)
        assert done.returncode != 0 and message in done.stderr and "secret" not in done.stderr
