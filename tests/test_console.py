"""A driver's console, in a real browser."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from browser import MARKUP, card, confirm, go, row, screenshot, shows_as_text, sign_in, tab
from conftest import MODES, Process, Server, eventually, raises, rows
from playwright.sync_api import expect
from pyspark.errors import PySparkException
from pyspark.sql import functions as F
from pyspark.sql.types import LongType

pytestmark = pytest.mark.isolated
pytest_plugins = ["browser"]

REVENUE = """SELECT n_name, sum(l_extendedprice * (1 - l_discount)) AS revenue
FROM lineitem JOIN orders ON l_orderkey = o_orderkey
JOIN customer ON o_custkey = c_custkey JOIN nation ON c_nationkey = n_nationkey
GROUP BY n_name ORDER BY revenue DESC"""
ENDLESS = "SELECT sum(hash(id)) FROM range(9000000000000000)"
STAGED = MODES["native"] | {"spark.fulmen.execution": "staged", "spark.sql.files.maxPartitionBytes": "256k"}
LOCAL = MODES["native"] | {"spark.fulmen.execution": "local"}


def console_of(server):
    return re.search(r"Console at (\S+)", "".join(server.output))[1]


def queries(server):
    return requests.get(f"{console_of(server)}/api/queries").json()["queries"]


def latest(server):
    """The number of the last query, once it has ended."""
    return eventually(lambda: [query["id"] for query in queries(server)[:1] if query["ended"]])[0]


def details(server):
    return requests.get(f"{console_of(server)}/api/queries/{latest(server)}").json()


@pytest.fixture(scope="module")
def driver(tpch):
    running = Server("--tables", tpch, "--executors", 2, "--conf", "spark.hadoop.fs.s3a.secret.key=hunter2")
    yield running
    running.stop()


@pytest.fixture
def page(browser, driver):
    with tab(browser, console_of(driver)) as opened:
        yield opened


def open_latest(page, driver):
    go(page, "Queries")
    go(page, str(latest(driver)))
    expect(page.get_by_role("heading", name=f"Query {latest(driver)}")).to_be_visible()


def test_a_staged_query_shows_its_plan_stages_and_executors(page, driver):
    spark = driver.session(STAGED)
    assert len(rows(spark.sql(REVENUE))) == 25
    open_latest(page, driver)
    expect(card(page, "SQL")).to_contain_text("GROUP BY n_name")
    scan = page.locator(".operator.native").filter(has_text="lineitem")
    expect(scan).to_contain_text("60.2K rows")
    scan.click()
    expect(page.get_by_role("complementary", name="Operator")).to_contain_text("60,175")
    stages = card(page, "Stages").locator("tbody tr")
    assert stages.count() > 1
    for stage in stages.all():
        expect(stage).to_contain_text(re.compile(r"([1-9]\d*) of \1"))
    assert card(page, "Timeline").locator(".task.succeeded").count() >= stages.count()
    screenshot(page, "staged-query")
    page.get_by_role("button", name="Dark theme").click()
    screenshot(page, "staged-query-dark")

    go(page, "Executors")
    expect(card(page, "Executors").get_by_text("Active")).to_have_count(2)
    screenshot(page, "executors")


def test_default_operators_are_marked_with_the_reason(page, driver):
    slow = F.udf(lambda key: time.sleep(0.004) or key, LongType())
    assert len(rows(driver.session(LOCAL).table("nation").select(slow("n_nationkey")).distinct())) == 25
    open_latest(page, driver)
    expect(page.locator(".operator.default")).to_have_count(1)
    assert page.locator(".operator.native").count() > 0
    expect(card(page, "On the default runtime")).to_contain_text("Python")
    expect(card(page, "DataFrame")).to_contain_text("read → select → distinct")
    screenshot(page, "default-operator")
    [python] = [operator for operator in details(driver)["runs"][0]["operators"] if not operator["native"]]
    assert python["nanos"] >= 25 * 4_000_000, "the time in the worker counts"


@pytest.mark.parametrize("settings", [LOCAL, STAGED], ids=["local", "staged"])
def test_spill_is_shown_at_its_operator(page, driver, settings):
    spark = driver.session(settings | {"spark.fulmen.memory.queryLimit": "1m"})
    assert spark.sql("SELECT DISTINCT md5(string(id)) FROM range(200000)").count() == 200000
    open_latest(page, driver)
    expect(page.locator(".operator").filter(has_text="spilled").first).to_contain_text("Aggregate")
    screenshot(page, "spill")
    assert queries(driver)[0]["spilledBytes"] > 0 < queries(driver)[0]["peakMemoryBytes"]


def test_a_running_query_can_be_cancelled(page, driver):
    spark = driver.session(LOCAL)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(lambda: rows(spark.sql(ENDLESS)))
        try:
            page.get_by_role("row").filter(has_text="Running").filter(has_text=ENDLESS).filter(has_text=" of ").click()
            confirm(page, "Cancel query")
            with raises(PySparkException, "OPERATION_CANCELED"):
                running.result()
        finally:
            spark.interruptAll()
    expect(page.locator(".title")).to_contain_text("Cancelled")


def test_users_text_stays_text_and_secrets_are_hidden(page, driver):
    spark = driver.session(LOCAL)
    spark.addTag(MARKUP)
    with pytest.raises(PySparkException):
        rows(spark.sql(f"SELECT raise_error('{MARKUP}') AS `{MARKUP}`, 'token=hunter2' FROM nation"))
    expect(page.get_by_role("row").nth(1)).to_contain_text("Failed")
    shows_as_text(page)
    screenshot(page, "queries")
    page.get_by_label("Filter queries").fill("raise_error")
    assert row(page, "raise_error")["Engine"] == "Lightning"
    expect(page.locator("tbody tr")).to_have_count(1)
    open_latest(page, driver)
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    shows_as_text(page)
    screenshot(page, "failed-query")

    go(page, "Settings")
    assert "redacted" in row(page, "spark.hadoop.fs.s3a.secret.key")["Value"]
    screenshot(page, "settings")
    assert "hunter2" not in requests.get(f"{console_of(driver)}/api/archive").text


def test_other_sites_are_turned_away(driver):
    api = f"{console_of(driver)}/api/queries"
    assert requests.get(api, headers={"Host": "rebound.example"}).status_code == 403
    assert requests.post(f"{api}/1/cancel", headers={"Origin": "http://other.example"}).status_code == 403
    assert requests.get(f"{api}/999999").status_code == 404


def test_the_console_asks_for_the_drivers_token(browser, start, tmp_path):
    (tmp_path / "token").write_text(token := "a-token-of-some-length")
    url = console_of(start(Server, "--token-file", tmp_path / "token", "--conf", "spark.ui.killEnabled=false"))
    for path in ["api/queries", "api/settings", "api/archive", "metrics"]:
        assert requests.get(f"{url}/{path}").status_code == 401
    assert requests.post(f"{url}/api/queries/1/cancel", headers={"Authorization": f"Bearer {token}"}).status_code == 403
    with tab(browser, url) as page:
        sign_in(page, "another")
        expect(page.get_by_role("alert")).to_contain_text("did not accept")
        screenshot(page, "sign-in")
        sign_in(page, token)
        expect(page.get_by_text("No queries yet")).to_be_visible()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Access token")).to_be_visible()


def test_a_submitted_script_can_have_a_console(start, tmp_path):
    script = tmp_path / "job.py"
    session = "from pyspark.sql import SparkSession\nspark = SparkSession.builder.getOrCreate()"
    script.write_text(f"{session}\nspark.sql({ENDLESS!r}).show()")
    job = start(Process, "fulmen", "submit", script, "--console-port", 0)
    job.wait_for("Console at")
    running = eventually(lambda: [query for query in queries(job) if query["operators"]])[0]
    requests.post(f"{console_of(job)}/api/queries/{running['id']}/cancel")
    job.wait_for("OPERATION_CANCELED")


def test_what_is_remembered_is_bounded(browser, start):
    server = start(Server, "--conf", "spark.sql.ui.retainedExecutions=3")
    spark = server.session()
    for number in range(6):
        spark.range(number).count()
    eventually(lambda: len(queries(server)) == 3)
    rows(spark.sql(" UNION ALL ".join(f"SELECT '{'x' * 200}', id FROM range({size})" for size in range(1, 400))))
    query = details(server)
    assert len(query["sql"]) < 33_000
    assert len(query["runs"][0]["operators"]) == 500 < query["operators"]
    with tab(browser, console_of(server)) as page:
        open_latest(page, server)
        expect(card(page, "Plan")).to_contain_text("Only 500 of its")
        page.locator(".canvas").evaluate("it => it.scrollIntoView()")
        expect(page.locator(".operator.root")).to_be_in_viewport()
        screenshot(page, "large-plan")
