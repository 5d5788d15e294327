"""The page in headless Chromium."""

import os
import shutil
import signal
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.machine import unavailable

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    found = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not found:
        unavailable("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=["--disable-quic"], timeout=120_000)


@pytest.fixture
def page(browser, web):
    """It must raise no error, and ask no other host for anything."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url.startswith(web.url) or faults.append(request.url))
    page.goto(web.url)
    yield page
    page.close()
    assert not faults


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_the_page_follows_the_cluster_and_says_why_a_job_waits(web, page):
    (web.cluster.home / "sched_priv/sched_config").write_text("strict_ordering: true ALL\n")
    os.kill(web.cluster.pid("scheduler"), signal.SIGHUP)
    sign_in(page, web.token)
    expect(page.locator("#link")).to_have_text("live")
    expect(page.locator("#jobs")).to_have_text("No jobs")

    start = int(time.time()) + 7200
    web.api.post("/reservations", json={"start": start, "end": start + 600}).raise_for_status()
    first = web.submit(name="first", resources={"select": "2:ncpus=3", "walltime": 3000})
    web.cluster.wait_for(first, "R")
    web.submit(name="second", resources={"select": "2:ncpus=4", "walltime": 600})
    expect(page.locator("#totals")).to_contain_text("75%6 of 8")
    expect(page.locator("#timeline")).to_have_attribute("aria-label", "1 running, 1 planned, 1 reserved")

    page.locator("#timeline").click(position={"x": 200, "y": 60})
    expect(page.locator("#details h2")).to_have_text("first")
    page.locator("#nodes").click(position={"x": 10, "y": 10})
    expect(page.locator("#details h2")).to_have_text("node1")
    page.get_by_role("cell", name="second").click()
    expect(page.locator("#why")).to_contain_text("Insufficient amount of resource: ncpus")
    expect(page.locator("#why code").first).to_contain_text("qalter")

    page.get_by_role("button", name="Hold", exact=True).click()
    expect(page.locator("#jobs .pill")).to_have_text(["running", "held"])
    web.api.delete(f"/jobs/{first}")
    expect(page.locator("#nodes")).to_have_attribute("aria-label", "2 idle")
    page.get_by_role("button", name="Finished").click()
    expect(page.locator("#jobs tr").first).to_contain_text("first")


def test_the_table_pages_and_searches_and_shows_markup_as_text(web, page):
    markup = '<img src=x onerror="document.title=1">'
    with web.cluster.connect() as pbs:
        for name in [*(f"job{n}" for n in range(60)), markup]:
            pbs.submit({"Job_Name": name, "Hold_Types": "u", "project": markup}, b"true")
    sign_in(page, web.token)
    expect(page.locator("#count")).to_have_text("1\N{EN DASH}50 of 61")
    page.get_by_role("button", name="Next").click()
    expect(page.locator("#jobs tr")).to_have_count(11)

    page.get_by_label("Search").fill("<IMG")
    expect(page.locator("#jobs tr")).to_have_count(1)
    page.locator("#jobs a").click()
    expect(page.locator("#details h2")).to_have_text(markup)
    expect(page.locator("#frame img")).to_have_count(0)


def test_a_wrong_or_revoked_token_leads_to_the_sign_in(web, page):
    sign_in(page, "wröng")
    expect(page.locator("#sign-in-problem")).to_contain_text("wrong, expired or revoked")
    sign_in(page, token := web.new_token())
    expect(page.locator("#link")).to_have_text("live")

    web.cluster.run("pbspy", "token", "revoke", token)
    expect(page.get_by_label("Token")).to_be_visible()
    expect(page.locator("#totals")).to_be_empty()
