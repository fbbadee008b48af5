"""The HTML report, opened as a file in a headless Chromium."""

import shutil

import models
import pytest
import torch
from dump_archives import Small, archive, members_of, packed
from playwright.sync_api import expect, sync_playwright
from torch import nn

import scopeir
from scopeir.core.figures import format_bytes, format_count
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
    assert ({url.partition("#")[0] for url in requests}, errors) == ({path.as_uri()}, [])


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
    page.get_by_role("button", name="Dark theme").click()
    dark = background()
    assert dark != light
    page.reload()
    page.emulate_media(color_scheme="dark")
    assert background() == dark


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


@pytest.fixture(scope="module")
def llama():
    return scopeir.model_info(scopeir.from_torch(*models.llama(18)))


def test_modules_and_ops_have_addresses(show, info):
    page = show(info)
    heading = page.locator("#detail h2")
    page.locator("#tree").get_by_text("second").click()
    page.locator("tr.op").first.click()
    assert page.url.endswith("#module=small.second&op=small.second.linear")
    page.reload()
    expect(heading).to_have_text("Sequential / small / second")
    expect(page.locator(".op-facts")).to_contain_text("aten.linear")
    page.locator("#tree").get_by_text(HOSTILE).click()
    page.reload()
    expect(heading).to_have_text(f"Sequential / {HOSTILE}")
    for expected in ("Sequential / small / second", "Sequential / small / second", "Sequential"):
        page.go_back()
        expect(heading).to_have_text(expected)
    page.go_forward()
    expect(heading).to_have_text("Sequential / small / second")


def test_figures_that_depend_on_sizes_are_marked(show):
    model, sizes = nn.Sequential(nn.Linear(4, 4)), ({0: torch.export.Dim("batch")},)
    program = scopeir.from_torch(model, (torch.ones(5, 4),), dynamic_shapes=sizes)
    page = show(scopeir.model_info(program, sizes={"batch": 10}))
    expect(page.locator(".note")).to_contain_text("batch = 10")
    assert page.locator("#tree tbody tr").last.locator("td").all_inner_texts()[1:5] == [
        "20",
        "80 B",
        "1",
        "320*",
    ]
    expect(page.locator("#summary")).to_contain_text("320*")


@pytest.mark.parametrize("width", [1280, 390])
def test_no_name_kind_or_unit_is_cut_off(show, llama, width):
    page = show(llama)
    page.set_viewport_size({"width": width, "height": 800})
    cut = """[...document.querySelectorAll("#explorer td:not(.source)")].filter((cell) => cell.offsetParent
      && (cell.scrollWidth > cell.clientWidth || cell.getBoundingClientRect().right > innerWidth))
      .map((cell) => cell.innerText)"""
    page.get_by_label("Search by name").fill("layers.17.self_attn")
    rows = page.locator("#tree tbody td:first-child").all_inner_texts()
    assert {
        "model.layers.17.self_attn.q_proj Linear",
        "model.layers.17.self_attn.q_proj.weight parameter",
    } < set(rows)
    assert page.evaluate(cut) == []
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    page.locator("#expand").click()
    expect(page.locator("#detail td.number").last).to_have_text("4.00 KiB")
    assert page.evaluate(cut) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_totals_are_exact_rounded_alike_and_marked_where_tied(show):
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64))
    model[1].weight, model[1].bias = model[0].weight, model[0].bias
    page = show(scopeir.model_info(scopeir.from_torch(model, (torch.ones(1, 64),))))
    for part in ("#summary", "#detail .figures"):
        expect(page.locator(part)).to_contain_text("16.2 KiB16,640")
    expect(page.locator("#tree tbody tr").last).to_contain_text("(tied)")
    expect(page.locator("#detail")).to_contain_text("tied to 0.weight")
    expect(page.locator(".note")).to_contain_text("count once")
    values = [999, 1000, 1005, 1023, 9995, 16640, 99949, 99950, 999499, 999500, 2**40 + 2**38]
    assert page.evaluate("(values) => values.flatMap((value) => [count(value), bytes(value)])", values) == [
        show(value) for value in values for show in (format_count, format_bytes)
    ]


def test_files_and_names_are_shown_as_they_are(show):
    twice, large = b'\n{"a": 1,  "a": 2}', b"[" + b"1," * 20_000
    members = members_of(archive("small")) | {"extra/two  keys.json": twice, "extra/large.json": large}
    page = show(scopeir.model_info(packed(members), title="two  spaces"))
    page.get_by_text("Extra Files").click()
    assert page.locator("#extra-files summary code").all_inner_texts() == ["two  keys.json", "large.json"]
    assert page.locator("#extra-files pre").first.text_content() == twice.decode()
    expect(page.locator("#extra-files .problem")).to_contain_text("invalid JSON")
    assert page.inner_text("h1") == "two  spaces"


def test_search_sorting_and_zoom_keep_the_selection(show, llama):
    page = show(llama)
    heading = page.locator("#detail h2")
    for _ in range(2):
        page.locator("#tree").get_by_role("button", name="FLOPs").click()
    page.get_by_label("Search by name").fill("layers.1")
    for key in ("Enter", "Escape", "ArrowDown"):
        page.keyboard.press(key)
        expect(heading).to_have_text(f"LlamaForCausalLM / model / layers / {1 + (key == 'ArrowDown')}")
    page.get_by_role("button", name="Zoom to selection").click()
    expect(page.locator("#icicle button").first).to_contain_text("model.layers.2")
    heading.get_by_role("button", name="LlamaForCausalLM").click()
    expect(page.locator("#icicle button").first).to_contain_text("LlamaForCausalLM")


def test_the_code_is_that_of_the_selected_class(show):
    page = show(scopeir.model_info(archive("nested")))
    expect(page.locator("#detail pre")).to_contain_text("class AttributeAndConstant(")
    page.locator("#tree").get_by_text("small").click()
    assert page.inner_text("#detail pre").startswith("class Small(")
    assert page.inner_text("#detail pre").count("class ") == 1
