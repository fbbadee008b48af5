"""The HTML report in a real headless Chromium."""

import shutil

import pytest
import torch
from dump_archives import Small, archive
from playwright.sync_api import expect, sync_playwright
from torch import nn

import scopeir
from scopeir.reports.dump.page import render_html

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
HOSTILE = "</script><b>"
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture(scope="module")
def info():
    model = nn.Sequential()
    model.add_module("small", Small())
    model.add_module(HOSTILE, nn.Linear(8, 400))
    model.add_module("src=x", nn.Tanh())
    program = scopeir.from_torch(model, (torch.ones(2, 16),)).run_passes("name-scopes")
    return scopeir.model_info(program, title="<i>src=net</i>")


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and checks afterwards that it raised no error and asked for nothing but itself."""
    page, path, requests, errors = browser.new_page(color_scheme="light"), tmp_path / "page.html", [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_report(info):
        html = render_html(info)
        assert "src=" not in html
        path.write_text(html, "utf-8")
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert (requests, errors) == ([path.as_uri()], [])


def names(page):
    return [text.split()[0] for text in page.locator("#tree tbody td:first-child").all_inner_texts()]


def test_sections_of_a_torchscript_report(show):
    page = show(scopeir.model_info(archive("extra-files")))
    cells = page.locator("#tensor-memory td")
    expect(cells.first).to_be_hidden()
    page.get_by_text("Tensor Memory").click()
    assert cells.all_inner_texts() == ["cpu", "6432", "6.28 KiB"]
    page.get_by_text("Extra Files").click()
    expect(page.locator("#extra-files .problem")).to_contain_text("invalid JSON")
    page.locator("#tree").get_by_text("second").click()
    expect(page.locator("#detail")).to_contain_text("8×64 float32")
    expect(page.locator("#detail pre")).to_contain_text("torch.linear")


def test_names_stay_text(show, info):
    page = show(info)
    assert names(page) == ["Sequential", "small", "first", "second", HOSTILE, "src=x"]
    page.locator("#icicle").get_by_text(HOSTILE).click()
    expect(page.locator("#detail h2")).to_have_text(f"Sequential / {HOSTILE}")
    assert page.title() == page.inner_text("h1") == "<i>src=net</i>"
    assert page.locator("b, h1 i").count() == 0


def test_search_and_click_through_to_an_op(show, info):
    page = show(info)
    page.get_by_label("Search by name").fill("SMALL relu")
    assert names(page) == ["small.relu"]
    page.locator("#tree tbody tr").click()
    facts = page.locator(".op-facts")
    for text in ("aten.relu(%small.first.linear)", "2×64 f32", "dump_archives.py:"):
        expect(facts).to_contain_text(text)
    facts.get_by_role("button", name="small.second.linear").click()
    expect(facts).to_contain_text("2,048 in matrix products")


def test_sorting_collapsing_zooming_and_themes(show, info):
    page = show(info)
    page.locator("#tree").get_by_role("button", name="FLOPs").click()
    assert names(page)[1:3] == [HOSTILE, "small"]
    page.get_by_role("button", name="Collapse").click()
    assert len(names(page)) == 4
    page.locator("#metrics").get_by_text("Parameters").click()
    whole, part = (page.locator("#icicle button").nth(index).bounding_box()["width"] for index in (0, 1))
    assert part / whole == pytest.approx(1608 / (1608 + 3600), abs=0.01)
    page.locator("#icicle button").nth(1).dblclick()
    expect(page.locator("#icicle button").first).to_contain_text("small")

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    dark = background()
    page.emulate_media(color_scheme="light")
    page.get_by_role("button", name="Dark theme").click()
    assert background() == dark != light


def test_the_keyboard_alone_reaches_an_op(show, info):
    page = show(info)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("/", "ArrowDown", "ArrowDown", "ArrowLeft")
    assert names(page) == ["Sequential", "small", HOSTILE, "src=x"]
    press("ArrowRight", "ArrowRight")
    expect(page.locator("#detail h2")).to_have_text("Sequential / small / first")
    press(*["Tab"] * 5, "Enter")  # the pane, two breadcrumbs, the heading "Ops", the op
    expect(page.locator(".op-facts pre")).to_contain_text("aten.linear(")


def test_long_lists_are_paged_and_search_reaches_their_end(show):
    lines = [f'%v{n + 1} = aten.relu(%v{n}) : tensor<1xf32> loc("m{n}")' for n in range(450)]
    text = "\n".join(["func.func @forward(%v0: tensor<1xf32>) {", *lines, "func.return", "}"])
    page = show(scopeir.model_info(scopeir.parse(text)))
    assert page.locator("tr.op").count() == 200
    page.locator("#detail").get_by_text("Show more").click()
    assert page.locator("tr.op").count() == 400
    page.get_by_label("Search by name").fill("m449")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    expect(page.locator('#tree [aria-selected="true"]')).to_contain_text("m449")
