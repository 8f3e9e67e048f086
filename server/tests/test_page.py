"""The page in headless Chromium. $DBO is the binary, and $CHROMIUM the browser if not on the PATH."""

import json
import os
import re
import shutil
import subprocess
import time
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

# This query has estimates, and would take hours.
ENDLESS = """SELECT avg(a.l_quantity * b.l_quantity) AS product FROM lineitem a, lineitem b
WHERE a.l_shipdate = b.l_shipdate AND a.l_orderkey <> b.l_orderkey OR sin(a.l_tax + b.l_tax) > 2"""

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    dbo = [os.environ["DBO"], "--db", tmp_path_factory.mktemp("db")]
    subprocess.run([*dbo, "tpch", "--scale", "0.02"], check=True)
    with subprocess.Popen(
        [*dbo, "serve", "--port", "0", "--allow-changes"], stdout=subprocess.PIPE, text=True
    ) as server:
        yield server.stdout.readline().strip()
        server.kill()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser, address):
    page = browser.new_page()
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on(
        "request", lambda sent: sent.url.startswith(address.split("?")[0]) or problems.append(sent)
    )
    page.goto(address)
    expect(page.locator("#tables")).to_contain_text("lineitem")
    yield page
    page.close()
    assert problems == []


def run(page, sql):
    page.fill("#sql", sql)
    page.keyboard.press("Control+Enter")


def error_of(page):
    text = page.locator("#cell-0-0", has_text=re.compile(r"± \d")).inner_text()
    return float(text.split("±")[1].replace(",", ""))


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def ask(address, path, body=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(address.replace("/?", f"/api/{path}?"), body and json.dumps(body).encode())


def running(address):
    return json.load(ask(address, "catalog"))["running"]


def last_rows(address, sql):
    return json.loads(ask(address, "query", {"sql": sql}).readlines()[-1])["rows"]


def record_requests(page):
    """The bodies of the requests that start queries, from now on."""
    bodies = []
    page.on(
        "request", lambda sent: sent.url.endswith("/query") and bodies.append(sent.post_data_json)
    )
    return bodies


def settle(page, address):
    """Waits until the script has ended, and any query that the page then makes for itself."""
    expect(page.locator("#stop")).to_be_disabled()
    page.wait_for_timeout(1000)
    wait_until(lambda: running(address) == 0)


def test_bounds_narrow_until_stop_and_can_be_replayed(page, address):
    run(page, ENDLESS)
    first = error_of(page)
    wait_until(lambda: error_of(page) < first)
    page.click("#stop")
    expect(page.locator("#state")).to_have_text("stopped")
    wait_until(lambda: running(address) == 0)
    # The band has no box at the moment when the chart is drawn again.
    band = page.locator("#convergence .band")
    wait_until(lambda: (band.bounding_box() or {"height": 0})["height"] > 0)
    with page.expect_download() as download:
        page.click("#download")
    assert download.value.path().read_text().startswith("product,product_low,product_high\n")
    page.click("#replay")
    expect(page.locator("#state")).to_have_text("replay")
    expect(page.locator("#state")).to_have_text("stopped")


def test_closing_the_tab_ends_the_work(page, address):
    run(page, ENDLESS)
    wait_until(lambda: running(address) == 1)
    page.close()
    wait_until(lambda: running(address) == 0)


def test_the_twin_draws_in_the_true_value(page):
    page.check("#twin")
    page.select_option("#error", "5%")
    run(page, "SELECT l_shipmode, sum(l_quantity) FROM lineitem GROUP BY 1")
    expect(page.locator("#twin-state")).to_have_text("exact")
    expect(page.locator("#summary")).to_contain_text("of 7 bounds held")
    expect(page.locator("#convergence .truth")).to_have_count(1)
    expect(page.locator("#chart .whisker")).to_have_count(7)
    page.locator("#cell-2-1").press("Enter")
    expect(page.locator("#convergence-title")).to_contain_text("of MAIL")


def test_an_error_points_into_the_sql(page):
    run(page, "SELECT '😀',\n  '😀', nothing FROM nation")
    expect(page.locator("#failure")).to_contain_text("No field named nothing")
    expect(page.locator("#mirror .wrong")).to_have_text("nothing")


def test_data_stays_text_and_keeps_its_digits(page):
    markup = "<script>document.title = 1</script><img src=x>"
    run(
        page,
        f"SELECT '{markup}' || n_name AS \"<b>\", sum(9007199254740993) FROM nation GROUP BY 1",
    )
    expect(page.locator("#result td")).to_contain_text([markup, "9007199254740993"])
    expect(page.locator("#result th").first).to_have_text("<b>")
    assert page.locator("#views :is(script, img, b)").count() == 0 and page.title() == "dbo"


def test_ordered_results_are_paged_and_drawn_as_lines(page):
    page.select_option("#examples", label="Daily revenue and its moving average")
    page.click("#run")
    expect(page.locator("#chart .line")).to_have_count(2)
    page.click("#later")
    expect(page.locator("#row-range")).to_contain_text("101–200 of")


def test_a_large_answer_is_paged_and_downloaded(page):
    run(page, "SELECT i, repeat('x', 400) AS s FROM range(50000) t(i) ORDER BY i")
    expect(page.locator("#summary")).to_contain_text("50,000 rows")
    page.click("#later")
    expect(page.locator("#row-range")).to_contain_text("101–200 of 50,000")
    expect(page.locator("#result td").first).to_have_text("100")
    with page.expect_download() as download:
        page.click("#download")
    assert download.value.path().read_text().count("\n") == 50_001


def test_the_plan_is_there_before_its_view_is_opened(page):
    run(page, "SELECT 1; SELECT sum(l_tax) FROM lineitem")
    expect(page.locator("#plan")).to_contain_text("lineitem")
    assert page.locator("#plan-view").get_attribute("open") is None


def test_the_slider_changes_the_window_of_a_skyline(page):
    page.select_option("#examples", label="The best among the latest offers")
    page.click("#run")
    expect(page.locator("#chart .other")).to_have_count(200)
    page.locator("#window").press("Home")
    expect(page.locator("#chart circle.dot")).to_have_count(1)
    assert "OVER LAST 1 ROWS" in page.input_value("#sql")


@pytest.mark.parametrize(
    ("between", "rows_left"), [("", 2500), ("SELECT nothing;", 5000), (f"{ENDLESS};", 5000)]
)
def test_the_page_never_reruns_a_statement_that_writes(page, address, between, rows_left):
    create = "CREATE OR REPLACE TABLE t AS SELECT"
    ask(address, "query", {"sql": f"{create} value AS x, value AS y FROM range(5000)"}).read()
    requests = record_requests(page)
    page.evaluate("document.getElementById('plan-view').open = true")
    skyline = "SKYLINE OF x MIN, y MAX OVER LAST 2500 ROWS"
    run(page, f"SELECT * FROM t; {between} {create} * FROM t {skyline}")
    if ENDLESS in between:
        error_of(page)
        page.click("#stop")
    expect(page.locator("#result td").first).to_be_visible()
    settle(page, address)
    assert last_rows(address, "SELECT count(*) FROM t") == [[rows_left]]
    assert len(requests) > 1 and all(request["read_only"] for request in requests[1:])
    expect(page.locator("#window")).to_be_hidden()


def test_a_double_click_or_a_held_key_runs_once(page, address):
    ask(address, "query", {"sql": "CREATE TABLE clicks (x INTEGER)"}).read()
    requests = record_requests(page)
    page.fill("#sql", "INSERT INTO clicks VALUES (1)")
    page.dblclick("#run", delay=150)
    settle(page, address)
    assert last_rows(address, "SELECT count(*) FROM clicks") == [[1]]
    for place, keys in [("#run", ["Enter"]), ("#sql", ["Control", "Enter"])]:
        page.focus(place)
        for key in [*keys, "Enter", "Enter"]:
            page.keyboard.down(key)
        for key in keys:
            page.keyboard.up(key)
        settle(page, address)
    assert len(requests) == 3 and last_rows(address, "SELECT count(*) FROM clicks") == [[3]]
