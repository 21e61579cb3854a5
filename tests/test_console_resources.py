"""The control plane's console, in a real browser."""

import re

import pytest
import requests
from browser import MARKUP, card, confirm, go, row, screenshot, shows_as_text, sign_in, tab
from playwright.sync_api import expect

from controlplane import ControlPlane

pytestmark = pytest.mark.isolated
pytest_plugins = ["browser"]

GRANTS = {"ann": "editor sales", "vic": "viewer sales", "oli": "editor other", "sam": "viewer *"}
PLACE = "sales/east"


def token(name):
    return f"the-token-of-{name}-alone"


def ask(plane, name, path, method="GET", **options):
    headers = {"Authorization": f"Bearer {token(name)}"} if name else {}
    return requests.request(method, f"{plane.http}/{path}", headers=headers, **options)


def create(page, button, name, fields=None, unchecked=()):
    """Fills a form in, from its list's page."""
    go(page, button)
    for label, value in ({"Name": name, "Project": "sales", "Region": "east"} | (fields or {})).items():
        control = page.locator(f".field[data-key='{label}']").locator("input, textarea, select")
        control.select_option(label=value) if control.evaluate("it => it.type") == "select-one" else control.fill(value)
        control.blur()
    for label in unchecked:
        page.get_by_role("checkbox", name=label).uncheck()
    screenshot(page, f"form-{name}")
    page.get_by_role("button", name=button).click()


def reaches(page, state):
    expect(page.locator(".title .status").first).to_have_text(state)


def engine(page, name):
    cells = row(page, name)
    return [cells[title] for title in ("Engine", "Tier", "Native Execution")]


def section(page, name):
    page.get_by_role("navigation", name="Sections").get_by_role("link", name=name).click()


@pytest.fixture(scope="module")
def plane(browser, tmp_path_factory):
    """With a cluster that was made in the console."""
    access = tmp_path_factory.mktemp("access") / "access"
    access.write_text("".join(f"{name} {grant} {token(name)}\n" for name, grant in GRANTS.items()))
    running = ControlPlane("--access-file", access)
    try:
        with tab(browser, running.http) as page:
            sign_in(page, token("ann"))
            expect(page.get_by_text("No clusters yet")).to_be_visible()
            extras = {"Labels": "team=growth", "Properties": f"spark.note={MARKUP}\nspark.db.password=hunter2"}
            create(page, "Create cluster", "main", extras)
            reaches(page, "Running")
        yield running
    finally:
        running.stop()


@pytest.fixture
def page(browser, plane):
    with tab(browser, plane.http) as opened:
        sign_in(opened, token("ann"))
        yield opened


def test_a_cluster_shows_its_engine_nodes_and_properties(page):
    assert engine(page, "main") == ["Lightning", "Standard", "Enabled"]
    screenshot(page, "clusters")
    go(page, "main")
    shows_as_text(page)
    expect(card(page, "Details")).to_contain_text("team: growth")
    assert row(page, "Executors") == {"Resource": "Executors", "Requested": "2", "Real": "2"}
    assert "hunter2" not in page.content()
    screenshot(page, "cluster")
    go(page, "Executors")
    expect(card(page, "Executors").get_by_text("Active")).to_have_count(2)


def test_a_jobs_output_is_live_and_it_can_be_cancelled(page, tmp_path):
    script, gate = tmp_path / "job.py", tmp_path / "gate"
    script.write_text(
        f"import os, time\nprint({MARKUP!r})\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.02)\n"
        "print('filler\\n' * 5000 + 'later')\ntime.sleep(1000)"
    )
    section(page, "Jobs")
    create(page, "Submit job", "waiting", {"Type": "PySpark", "Main Python file": script.as_uri()})
    shows_as_text(page)
    screenshot(page, "output")
    gate.touch()
    expect(page.get_by_role("log")).to_contain_text("later")
    assert page.get_by_role("log").inner_text().count("filler") == 5000
    confirm(page, "Cancel")
    reaches(page, "Cancelled")


def test_a_job_keeps_only_its_own_queries(page):
    for name in ["first", "second"]:
        section(page, "Jobs")
        create(page, "Submit job", name, {"SQL": f"SELECT count(*) AS {name}, '{MARKUP}' FROM range(4321)"})
        reaches(page, "Done")
    expect(page.get_by_role("log")).to_contain_text("4321")
    go(page, "Overview")
    shows_as_text(page)
    screenshot(page, "job")
    go(page, "Queries")
    assert "AS second" in row(page, "SELECT")["Query"]
    section(page, "Jobs")
    assert engine(page, "first") == ["Lightning", "Standard", "Enabled"]
    screenshot(page, "jobs")


def test_a_batchs_plans_outlive_its_driver(page):
    section(page, "Batches")
    sql = "SELECT id % 3 AS k, count(*) FROM range(30000) GROUP BY k"
    create(page, "Create batch", "nightly", {"SQL": sql, "Properties": "spark.fulmen.execution=staged"})
    reaches(page, "Succeeded")
    expect(page.get_by_role("log")).to_contain_text("10000")
    go(page, "Queries")
    page.get_by_role("row").filter(has_text="GROUP BY").click()
    expect(page.locator(".operator.native").filter(has_text="Range")).to_contain_text("30K rows")
    screenshot(page, "batch-query")
    section(page, "Batches")
    assert engine(page, "nightly") == ["Lightning", "Premium", "Enabled"]
    screenshot(page, "batches")
    go(page, "nightly")
    confirm(page, "Delete")
    expect(page.get_by_text("No batches yet")).to_be_visible()


def test_a_session_starts_from_a_template(page):
    section(page, "Templates")
    create(page, "Create template", "notebook", {"Description": MARKUP})
    expect(page.get_by_role("heading", name="notebook")).to_be_visible()
    section(page, "Templates")
    assert row(page, "notebook")["Description"] == MARKUP
    screenshot(page, "templates")
    section(page, "Sessions")
    create(page, "Create session", "explore", {"Template": "notebook"})
    reaches(page, "Active")
    screenshot(page, "session")
    confirm(page, "Terminate")
    reaches(page, "Terminated")
    section(page, "Sessions")
    assert engine(page, "explore") == ["Lightning", "Premium", "Enabled"]


def test_a_standard_cluster_is_resized_stopped_and_deleted(page):
    create(page, "Create cluster", "plain", unchecked=["Lightning Engine"])
    page.get_by_role("button", name="Resize").click()
    page.get_by_label("Workers").fill("3")
    page.keyboard.press("Enter")
    expect(card(page, "Resources")).to_contain_text("Executors33")
    expect(card(page, "History")).to_contain_text(re.compile("Updating.*Running", re.DOTALL))
    confirm(page, "Stop")
    reaches(page, "Stopped")
    section(page, "Clusters")
    assert engine(page, "plain") == ["Standard", "Standard", "Disabled"]
    go(page, "plain")
    confirm(page, "Delete")
    expect(page.get_by_role("row")).to_have_count(1 + 1)


def test_a_form_shows_the_apis_refusal(page):
    create(page, "Create cluster", "main")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("already exists", re.IGNORECASE))
    screenshot(page, "refusal")


def test_the_console_follows_the_apis_roles(browser, plane):
    with tab(browser, plane.http) as page:
        sign_in(page, token("vic"))
        go(page, "main")
        reaches(page, "Running")
        assert page.locator("main").get_by_role("button").count() == 0
        page.get_by_role("button", name="Sign out").click()
        sign_in(page, token("oli"))
        expect(page.get_by_text("You may not see this")).to_be_visible()
        section(page, "Clusters")
        expect(page.get_by_text("No clusters yet")).to_be_visible()

    def statuses(path, method="GET"):
        return [ask(plane, name, path, method).status_code for name in [None, *GRANTS]]

    cluster = f"console/api/clusters/{PLACE}/main"
    for path in [cluster, f"{cluster}/driver/queries", f"{cluster}/driver/settings"]:
        assert statuses(path) == [401, 200, 200, 403, 200]
    assert statuses(f"{cluster}/driver/queries/999/cancel", "POST") == [401, 404, 403, 403, 403]
    assert statuses("metrics") == [401, 403, 403, 403, 200]
    assert statuses("console/api/clusters")[0] == 401
    assert ask(plane, "ann", f"console/api/groups/{PLACE}/main").status_code == 404
