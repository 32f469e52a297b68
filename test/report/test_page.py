"""The HTML report, in a real browser where there is one."""

import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

ROOT = Path(__file__).parents[2]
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
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


@pytest.fixture
def marked_up(command, tmp_path):
    """The page of a kernel with markup in a comment and in its file's name."""
    path = tmp_path / "\"'><img id=injected src=x>.ptx"
    path.write_text(f"// {MARKUP}\n" + (ROOT / "examples" / "banded.ptx").read_text())
    command(path, "-o", tmp_path / "page.html")
    return tmp_path / "page.html"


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
        ("#k1 .map a.hue1", "ld."),
    ]:
        link = browser.find_element(By.CSS_SELECTOR, selector)
        browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", link)
        link.click()
        WebDriverWait(browser, 20, 0.05).until(lambda b, text=opcode: text in chosen_text(b))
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
