"""Following jobs and deciding over them, in a real browser."""

import re
import socket

import pytest
from playwright.sync_api import expect

from tests.support.network import EVERYTHING, TWO, chain, running

pytestmark = pytest.mark.sqlite_only

MARKUP = "<img src=x onerror=alert(1)><b id=injected>{}</b>"
ALONE = {"guest": [9999]}


def job(name, parties=TWO, uses="scribe", **steps):
    return {**chain(parties, uses, **steps), "name": name}


def gated(gate, **more):
    return {"with": {"gate": str(gate), **more}}


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def tab(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


@pytest.fixture
def no_grants(net):
    for grant in net[10000].get("/grants"):
        net[10000].api("DELETE", f"/grants/{grant['id']}")
    yield
    net[10000].post("/grants", peer="9999", **EVERYTHING)


def test_a_job_goes_from_waiting_through_approval_to_success_without_a_reload(
    net, visit, no_grants, tmp_path
):
    guest, host = net
    for party in net:
        party.upload("web/people", "id,age\nann,3\n")
    listing, inbox = visit(guest), visit(host, "approvals")
    expect(inbox.get_by_text("Nothing waits for approval")).to_be_visible()
    listing.get_by_label("Search jobs").fill("WATCHED")
    expect(listing.get_by_text("No job matches")).to_be_visible()
    loads = []
    listing.on("load", lambda page: loads.append(page.url))

    read = {"uses": "reader", "with": {"table": "web/people"}}
    job_id = guest.submit(job("watched", read=read, work=gated(tmp_path / "gate")))
    row = listing.get_by_role("row").filter(has_text=job_id)
    expect(row.locator(".status")).to_have_text("waiting")
    expect(row).to_contain_text("approval at party 10000")

    expect(inbox.locator(".facts")).to_contain_text(re.compile("web/people.*reader.*scribe.*9999 as guest"))
    click(inbox, "Approve")
    click(inbox, "Approve job")
    expect(inbox.get_by_text("Nothing waits for approval")).to_be_visible()
    expect(row).to_contain_text("running50%")
    (tmp_path / "gate").touch()
    expect(row.locator(".status")).to_have_text("success")
    expect(listing.get_by_label("Search jobs")).to_be_focused()
    assert loads == []
    assert [entry["actor"] for entry in host.get("/audit", job=job_id, action="job.approve")] == ["admin"]

    rejected = guest.submit(job("unwanted", work={}))
    click(inbox, "Reject")
    inbox.get_by_label("Reason").fill("not this week")
    inbox.keyboard.press("Enter")
    expect(inbox.get_by_text("Nothing waits for approval")).to_be_visible()
    assert "not this week" in guest.ended(rejected)["reason"]


@pytest.mark.heavy
def test_a_submitter_stops_a_job_and_runs_it_again(net, visit, user, tmp_path):
    guest, ann = net[9999], user("submitter")
    job_id = guest.submit(job("stopped", work=gated(tmp_path / "gate")))
    page = visit(guest, f"jobs/{job_id}", ann["token"])
    step = page.locator("[data-step=work]")
    expect(step).to_have_attribute("aria-label", "Step work. 9999 as guest: running; 10000 as host: running")
    click(page, "Stop")
    click(page, "Stop job")
    expect(page.locator(".pill")).to_have_text("canceled")
    expect(page.locator(".notice")).to_contain_text(f"stopped by {ann['name']}")
    assert net.agreed(job_id)["status"] == "canceled"
    assert [entry["actor"] for entry in guest.get("/audit", job=job_id, action="job.stop")] == [ann["name"]]

    net.quiet()
    (tmp_path / "gate").touch()
    click(page, "Rerun")
    page.get_by_label("Parameters to change").fill("nonsense")
    click(page, "Rerun job")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("nonsense")
    page.get_by_label("Parameters to change").fill("")
    click(page, "Rerun job")
    expect(page.locator(".pill")).to_have_text("success")
    expect(page.get_by_role("img", name="Loss")).to_be_visible()
    expect(page.locator(".card", has=page.get_by_role("img", name="ROC")).locator(".key")).to_have_text(
        ["train"]
    )
    tab(page, "Attempts")
    expect(page.locator("tbody .status")).to_have_text(["success", "success", "canceled", "canceled"])


@pytest.mark.heavy
def test_markup_in_a_name_a_partners_reason_and_a_log_stays_text(net, visit, tmp_path):
    guest = net[9999]
    name, reason, line, later = (MARKUP.format(word) for word in ("name", "reason", "line", "later"))
    at = {
        "guest": {"first": line + "\nmore" * 200, "gate": str(tmp_path / "guest"), "then": later},
        "host": {"gate": str(tmp_path / "host"), "refuse": reason},
    }
    job_id = guest.submit(job(name, work={"at": at}))
    page = visit(guest, f"jobs/{job_id}/logs")
    log = page.get_by_label("Log", exact=True)
    expect(log).to_contain_text(line)
    assert log.evaluate("log => log.scrollTop") > 0, "it follows the end"
    log.evaluate("log => log.scrollTo(0, 40)")
    expect(page.get_by_role("button", name="Go to the end")).to_be_visible()
    (tmp_path / "guest").touch()
    expect(log).to_contain_text(later)
    assert log.evaluate("log => log.scrollTop") == 40
    assert log.text_content().count(line) == 1

    (tmp_path / "host").touch()
    expect(page.get_by_role("alert")).to_contain_text(reason)
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    injected = page.locator("#injected, main img")
    expect(injected).to_have_count(0)
    for place, text in [
        *[(f"jobs/{job_id}", reason), ("jobs", name), (f"jobs/{job_id}/attempts", reason)],
        *[("events", name), (f"jobs/{job_id}/parameters", later), ("workers", name)],
    ]:
        page.goto(f"{guest.url}/#/{place}")
        expect(page.locator("td", has_text=text).first).to_be_visible()
        expect(injected).to_have_count(0)


@pytest.mark.heavy
def test_the_timeline_points_to_the_slow_host_whose_clock_is_a_minute_off(net, visit):
    guest = net[9999]
    slow = {"at": {"host": {"nap": 2}}}
    job_id = guest.run(job("slow", uses="probe", first={}, slow=slow, last={}))["job_id"]
    page = visit(guest, f"jobs/{job_id}/timeline")
    expect(page.get_by_role("heading", name="computing at party 10000 in step slow")).to_be_visible()
    expect(
        page.get_by_text(re.compile(r"The clock of party 10000 is (1 min 0|59\.\d) s ahead"))
    ).to_be_visible()
    marked = page.locator("[data-track='10000'] .marked")
    expect(marked).to_have_attribute("aria-label", re.compile("^slow at party 10000"))
    expect(page.locator(".marked")).to_have_count(1)

    def extent(label):
        box = page.locator(f"[aria-label^='{label}'] .outline").bounding_box()
        return box["x"], box["x"] + box["width"]

    start, end = extent("slow at party 10000")
    assert extent("first at party 9999")[1] - 4 < start < end < extent("last at party 9999")[0] + 4
    ticks = page.locator(".tick").all_text_contents()
    marked.focus()
    page.keyboard.press("+")
    expect(page.locator(".tick")).not_to_have_text(ticks)
    page.keyboard.press("0")
    expect(page.locator(".tick")).to_have_text(ticks)


@pytest.mark.slow
def test_a_timeline_keeps_its_zoom_while_the_job_goes_on(net, visit, tmp_path):
    job_id = net[9999].submit(job("zoomed", ALONE, work=gated(tmp_path / "gate")))
    net[9999].until(job_id, running("work"))
    page = visit(net[9999], f"jobs/{job_id}/timeline")
    expect(page.locator("[data-track='9999'] rect.compute")).to_have_count(1)
    click(page, "Zoom in")
    ticks, summary = page.locator(".tick").all_text_contents(), page.locator(".division h2")
    before = summary.text_content()
    (tmp_path / "gate").touch()
    expect(page.locator(".pill")).to_have_text("success")
    expect(summary).not_to_have_text(before)
    assert page.locator(".tick").all_text_contents() == ticks
    expect(page.get_by_role("button", name="Zoom in")).to_be_focused()


@pytest.mark.heavy
def test_the_partys_pages_show_its_work(net, visit, tmp_path):
    guest = net[9999]
    guest.upload("web/shown", "id,age\nann,3\n")
    guest.submit(job("holding", ALONE, "holder", hold={**gated(tmp_path / "gate"), "cores": 2}))
    guest.submit(job("behind", ALONE, "noop", next={}))
    page = visit(guest, "compute")

    def row(text, card=""):
        return page.locator(".card", has_text=card).get_by_role("row").filter(has_text=text)

    expect(row("behind", "In order of arrival")).to_be_visible()
    expect(row("holding", "Holding cores")).to_be_visible()
    tab(page, "Objects")
    expect(row("shared memory")).to_contain_text(re.compile(r"hold as guestholdingadmin8\.0 MB"))
    (tmp_path / "gate").touch()
    expect(row("shared memory")).to_have_count(0)
    tab(page, "Workers")
    expect(row("holding")).to_contain_text(re.compile(r"success.*( m?s.*){3}"))
    tab(page, "Peers")
    expect(row("10000")).to_contain_text("Healthy")
    tab(page, "Models")
    expect(page.get_by_text("No models yet")).to_be_visible()
    tab(page, "Tables")
    with page.expect_download() as started:
        click(page, "Download web_shown.csv")
    assert started.value.path().read_text("utf-8-sig").split() == ["id,age", "ann,3"]

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        net.route(9999, 10000, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        guest.submit(job("cut off", work={}))
        tab(page, "Peers")
        expect(row("10000")).to_contain_text(re.compile(r"Unreachable.*\d commands?"))


@pytest.mark.slow
def test_a_viewer_is_offered_nothing_that_it_may_not_do(net, visit, user):
    job_id = net[9999].run(job("seen", ALONE, work={"with": {"first": "a private line"}}))["job_id"]
    page = visit(net[9999], f"jobs/{job_id}/logs", user("viewer")["token"])
    expect(page.get_by_text("Logs need the role submitter")).to_be_visible()
    expect(page.get_by_role("button", name="Rerun")).to_have_count(0)
    tab(page, "Events")
    expect(page.get_by_role("row").filter(has_text=job_id)).to_contain_text(["job.end", "job.submit"])


@pytest.mark.slow
def test_more_tabs_than_a_browser_has_connections_all_stay_live(net, visit, context):
    guest = net[9999]
    waiting = set()
    context.on("request", lambda request: "/ui/changes" in request.url and waiting.add(request))
    for event in ("requestfinished", "requestfailed"):
        context.on(event, lambda request: waiting.discard(request))
    pages = [visit(guest)]
    for _ in range(7):
        pages.append(context.new_page())
        pages[-1].goto(f"{guest.url}/#/jobs")
    job_id = guest.run(job("everywhere", ALONE, work={}))["job_id"]
    for page in pages:
        expect(page.get_by_role("row").filter(has_text=job_id)).to_contain_text("success")
    assert len(waiting) <= 1

    pages[0].close()
    job_id = guest.run(job("handed over", ALONE, work={}))["job_id"]
    expect(pages[-1].get_by_role("row").filter(has_text=job_id)).to_contain_text("success")


def test_an_admin_reads_what_a_job_reveals_and_agrees_to_rows_apart(net, visit, no_grants):
    guest, host = net
    net.install(
        "telling",
        """
        from fedsched import Reveal, component

        @component("telling", reveals={"guest": Reveal("rows", "each <b>score</b>")})
        def telling(ctx):
            ctx.terms.require("rows", "each score")
        """,
    )
    job_id = guest.submit(job("telling", tell={"uses": "telling"}))
    inbox = visit(host, "approvals")
    expect(inbox.get_by_label("What it reveals")).to_contain_text("Party 9999 would learn each <b>score</b>")
    click(inbox, "Approve")
    click(inbox, "Approve job")
    expect(inbox.locator("input[name=rows]:invalid")).to_be_visible()
    inbox.get_by_label("values about single rows").check()
    click(inbox, "Approve job")
    assert net.agreed(job_id)["status"] == "success"


def test_a_tasks_warning_shows_on_its_jobs_page_as_text(net, visit):
    guest, text = net[9999], MARKUP.format("warning")
    guest.install(
        "doubt", f"from fedsched import component\n@component('doubt')\ndef doubt(ctx): ctx.warn({text!r})"
    )
    job_id = guest.run({"parties": {"guest": ["9999"]}, "steps": {"fit": {"uses": "doubt"}}})["job_id"]
    page = visit(guest, f"jobs/{job_id}")
    expect(page.locator(".notice")).to_contain_text(f"Warning from step fit (guest): {text}")
