"""The HTML report, in a real browser where there is one."""

import os
import shlex
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait
from xdsl_ptx.backends.report.descriptor import Report
from xdsl_ptx.backends.report.render import render
from xdsl_ptx.tools.cli import main

ROOT = Path(__file__).parents[2]
KERNELS = ROOT / "test" / "kernels" / "ptx"
MARKUP = "</code></script><img id=injected src=x onerror=\"document.title='taken'\"><!-- &amp;"


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not chromium or not driver:
        pytest.skip("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "window-size=1500,900",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def marked_up(command, tmp_path):
    """The page of a kernel with markup in a comment and in its file's name."""
    path = tmp_path / "\"'><img id=injected src=x>.ptx"
    path.write_text(f"// {MARKUP}\n" + (ROOT / "examples" / "banded.ptx").read_text())
    command(path, "-o", tmp_path / "page.html")
    return tmp_path / "page.html"


@pytest.fixture(scope="module")
def enc4_page(enc4, tmp_path_factory):
    path, file = tmp_path_factory.mktemp("page") / "enc4.html", enc4.kernels[0].file
    path.write_text(render(enc4, "html", sources={file: Path(file).read_text()}), "utf-8")
    return path.as_uri()


@pytest.fixture
def visit(browser, command, tmp_path):
    """Opens the report of these files, and gives its address."""

    def run(*arguments):
        command(*arguments, "-o", tmp_path / "page.html")
        browser.get(address := (tmp_path / "page.html").as_uri())
        return address

    return run


@pytest.fixture(params=["enc4", "tl_pipelined_matmul"])
def page(request, browser, visit):
    if request.param != "enc4":
        return visit(KERNELS / f"{request.param}.ptx")
    address = request.getfixturevalue("enc4_page")
    browser.get("about:blank")
    browser.get(address)
    return address


def find(browser, selector):
    return browser.find_elements(By.CSS_SELECTOR, selector)


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((x) => x.textContent.trim())"
    return browser.execute_script(script, selector)


def click(browser, selector, index=0):
    element = find(browser, selector)[index]
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    element.click()
    return element


def wait(browser, condition):
    WebDriverWait(browser, 20, 0.05).until(lambda _: condition())


def in_sight(browser, selector):
    """Whether a reader sees the element's top, and nothing covers it."""
    return browser.execute_script(
        """const element = document.querySelector(arguments[0]);
        const box = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(box.left + 8, box.top + 3));""",
        selector,
    )


def scrolled(browser):
    script = """return ["main", "aside:not([hidden]) .listing"].map(
        (pane) => document.querySelector(pane).scrollTop)"""
    return browser.execute_script(script)


def chosen_text(browser):
    """The source that a reader sees in the first row of the highlight."""
    return browser.execute_script("""
        const box = document.querySelector("aside:not([hidden]) .chosen").getBoundingClientRect();
        const caret = (x) => document.caretRangeFromPoint(x, box.top + 9);
        const [row, end] = [caret(box.left + 64), caret(box.left + 400)];
        if (!row || !end) return "";
        row.setEnd(end.endContainer, end.endOffset);
        return row.toString();""")


def test_links_lead_to_their_source(browser, command, tmp_path):
    files = [ROOT / "examples" / "opgrad.ptx", ROOT / "examples" / "mlp_f16.ptx"]
    command(*files, "-o", tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    for selector, opcode in [
        ("#k1 .graph a.gemm", "mma.sync"),
        ("#k0 .graph a.gemm", "wmma.mma"),
        ("#k1 figure > a", "mma.sync"),
        ("#k0 .map a.region", "cp.async.bulk"),
        ("#k1 .map a.operand-c", "ld."),
    ]:
        click(browser, selector)
        wait(browser, lambda text=opcode: text in chosen_text(browser))
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_a_browser_shows_the_input_as_text(browser, marked_up):
    browser.get(marked_up.as_uri())
    comment = WebDriverWait(browser, 20).until(lambda b: b.find_element(By.CLASS_NAME, "comment"))
    assert comment.get_attribute("textContent") == f"// {MARKUP}"
    assert browser.find_elements(By.ID, "injected") == []
    assert browser.title == "3 kernels"


def test_the_input_adds_no_element_and_the_page_loads_nothing(marked_up):
    elements = []
    parser = HTMLParser()
    parser.handle_starttag = lambda name, attributes: elements.append((name, dict(attributes)))
    parser.feed(marked_up.read_text("utf-8"))
    assert [name for name, _ in elements if name in ("script", "img", "link")] == ["script"]
    assert not any("src" in attributes for _, attributes in elements)
    assert {attributes["href"][0] for _, attributes in elements if "href" in attributes} == {"#"}


def test_the_first_screen_says_what_is_computed_and_keys_its_colours(browser, page):
    assert in_sight(browser, ".summary") and in_sight(browser, ".key")
    assert texts(browser, ".summary")[0].startswith("Computes ")
    assert "With --launch" in texts(browser, "article > header")[0]
    hues = """return [...document.querySelectorAll(arguments[0])].map(
        (x) => getComputedStyle(x).getPropertyValue("--hue"))"""
    used, keyed = (set(browser.execute_script(hues, x)) for x in (".box, .mark", ".key li"))
    assert len(used) > 2 and used <= keyed


def test_the_program_and_its_ptx_lead_to_each_other(browser, launched, tmp_path):
    sources = {launched.file: Path(launched.file).read_text()}
    page = render(Report(schema=1, kernels=(launched,)), "html", sources=sources)
    (tmp_path / "page.html").write_text(page, "utf-8")
    browser.get((tmp_path / "page.html").as_uri())
    assert in_sight(browser, ".formula") and in_sight(browser, "#k0-program > .program")
    script = "return [...document.querySelectorAll('.program')].map((x) => x.textContent)"
    assert "\n\n".join(browser.execute_script(script)) == launched.program.numpy
    assert {"q", "k", "v"} <= set(texts(browser, ".graph .input .name"))

    statement = click(browser, ".statement", -1)
    line = statement.text.rpartition("line ")[2].split()[0]
    assert texts(browser, "aside output") == [f"line {line}"]
    click(browser, "#k0-writes a")
    assert not in_sight(browser, "#k0-program > .program")
    next(x for x in find(browser, ".origin")[::-1] if line in x.get_attribute("title")).click()
    assert in_sight(browser, ".statement[aria-current]")
    assert statement.get_attribute("aria-current") == "true"


def test_attention_is_drawn_in_order(browser, visit):
    visit(KERNELS / "tl_flash_mma.ptx")
    steps = sorted(find(browser, ".graph .gemm, .graph .idiom"), key=lambda step: step.rect["y"])
    assert [step.text.split()[0] for step in steps] == ["G1", "online", "G2"]


def test_enc4_has_its_residuals_and_texture_and_no_band(browser, enc4_page):
    browser.get(enc4_page)
    assert texts(browser, ".graph .role").count("residual") == 2
    assert texts(browser, ".graph .input .note") == ["texture"]
    assert not find(browser, ".tiles") and "banded" not in " ".join(texts(browser, "figure"))


def test_a_band_is_drawn_as_it_is(browser, visit):
    visit("examples/banded.ptx", "--entry", "banded")
    filled = browser.execute_script("""
        const mark = document.querySelector(".tiles .mark"), size = mark.getBBox().width / 6;
        const cells = [0, 1, 2, 3, 4, 5].map((n) => (n + 0.5) * size);
        return cells.map((y) => cells.map((x) => mark.isPointInFill(new DOMPoint(x, y))));""")
    assert filled == [[abs(row - k) <= 1 for k in range(6)] for row in range(6)]
    assert "is banded in A" in texts(browser, ".tiles figcaption")[0]


def test_a_near_miss_stands_out(browser, visit):
    visit(KERNELS / "cu_miss_other_row.ptx")
    (box,) = find(browser, ".graph .near_miss .box")
    assert box.value_of_css_property("fill") == box.value_of_css_property("stroke")
    assert texts(browser, ".graph .near_miss .name") == ["\u26a0 not softmax"]
    assert in_sight(browser, "#k0-findings td")


def test_every_phase_and_gemm_of_enc4_has_a_link_and_a_command(browser, enc4_page):
    browser.get(enc4_page)
    assert texts(browser, "#k0-phases .choices a[href][data-cut]") == list(map(str, range(1, 63)))
    assert len(find(browser, "#k0-gemms .choices a[href][data-cut]")) == 28
    click(browser, ".graph .gemm", 5)
    assert texts(browser, "#cut code")[0].endswith("enc4.ptx --block 32,1,8 --phases 21,23..59")


@pytest.mark.parametrize("name", ["cu_pipelined_gemm", "cu_flash_wgmma"])
def test_the_copied_command_cuts(browser, visit, tmp_path, capsysbinary, name):
    path = tmp_path / "it's a $(kernel).ptx"
    path.write_text((KERNELS / f"{name}.ptx").read_text() + ".entry other() { ret; }")
    visit(path)
    for selector in (".graph .gemm", "#k0-phases .choices a"):
        click(browser, selector)
        click(browser, "#cut button")
        field = find(browser, "#filter")[0]
        field.send_keys(Keys.CONTROL, "v")
        program, *words = shlex.split(field.get_property("value"))
        field.send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.DELETE)
        assert (program, words[0], main(words)) == ("xdsl-ptx", "cut", 0)
        assert b"A fragment" in (said := capsysbinary.readouterr().out) or b"D fragment" in said


def test_both_panes_return_to_a_place(browser, page):
    click(browser, "#k0-phases .choices a", -1)
    place, address = scrolled(browser), browser.current_url
    click(browser, "#k0-writes a")
    assert all(a != b for a, b in zip(scrolled(browser), place, strict=True))
    browser.back()
    wait(browser, lambda: "mma.sync" in chosen_text(browser))
    assert browser.current_url == address and in_sight(browser, "[aria-current]")
    browser.refresh()
    assert in_sight(browser, "[aria-current]") and scrolled(browser)[1] == place[1]
    browser.get("about:blank")
    browser.get(address)
    assert in_sight(browser, "#k0-phases [aria-current]") and scrolled(browser)[1] == place[1]


def test_a_heading_shows_and_the_source_is_a_key_away_in_a_small_window(browser, page):
    size = browser.get_window_size()
    browser.set_window_size(1024, 700)
    try:
        for section in ("gemms", "operands", "overview"):
            find(browser, f"nav a[href='#k0-{section}']")[0].click()
            assert in_sight(browser, f"#k0-{section} h2")
        (listing,), (divider,) = find(browser, ".listing"), find(browser, "#divider")
        ActionChains(browser).send_keys("s").perform()
        assert browser.switch_to.active_element == listing
        ActionChains(browser).send_keys("s").perform()
        assert browser.switch_to.active_element.get_attribute("id") == "k0-overview"
        assert 390 < listing.rect["width"] < 420
        ActionChains(browser).drag_and_drop_by_offset(divider, -200, 0).perform()
        assert 590 < listing.rect["width"] < 630
        divider.send_keys(Keys.RIGHT, Keys.RIGHT)
        assert 490 < listing.rect["width"] < 530
    finally:
        browser.set_window_size(**size)


def test_many_kernels_are_told_apart_filtered_and_followed(browser, visit, tmp_path):
    """Each is `void lib::run<lib::Config<lib::Tile<M, 64, 32>, lib::RowMajor, ...>>(float*)`."""
    header, _, body = (KERNELS / "cu_leaky_relu.ptx").read_text().partition(".visible")
    rest = "NS_21VeryLongNameOfALayoutENS_27AnotherLongNameOfAnEpilogueEEEEEvPf"
    names = [f"_ZN3lib3runINS_6ConfigINS_4TileILi{m}ELi64ELi32EEE{rest}" for m in (32, 64, 128)]
    text = header + "".join(".visible" + body.replace("cu_leaky_relu", name) for name in names)
    (tmp_path / "many.ptx").write_text(text)
    visit(tmp_path / "many.ptx")
    titles = [f"run<\u2026Tile<{m}, 64, 32>\u2026" for m in (32, 64, 128)]
    assert texts(browser, "#kernels a") == texts(browser, "h1") == titles
    starts = [18 * n for n, line in enumerate(text.split("\n")) if ".visible" in line]
    click(browser, "#kernels a", 1)
    assert in_sight(browser, "#k1 h1") and scrolled(browser)[1] == starts[1]
    browser.execute_script("document.querySelector('main').scrollTop = 0")
    wait(browser, lambda: scrolled(browser)[1] == starts[0])
    ActionChains(browser).send_keys("/", "tile<64").perform()
    assert [h.text for h in find(browser, "h1") if h.is_displayed()] == [titles[1]]
    assert scrolled(browser)[1] == starts[1]
