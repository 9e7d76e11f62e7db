"""The exported pages in a real browser, with the network off.

HAZARDBOOK_PAGES=results/html tries pages that are already built, which is quicker for one chapter.
"""

import io
import itertools
import os
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from built_book import MARKS, built_book
from PIL import Image
from playwright.sync_api import sync_playwright

from hazardbook import colours
from hazardbook.lab import player
from hazardbook.lab.cases import all_cases, find_case
from hazardbook.lab.scenes import Choice, Scene

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [*MARKS, pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")]
WITH_FIGURES = [case for case in all_cases() if "lab.interactive(" in case.notebook.read_text()]
CASES = pytest.mark.parametrize("case", WITH_FIGURES, ids=lambda case: case.name)
DESKTOP, PHONE = {"width": 1100, "height": 800}, {"width": 360, "height": 740}

# Sets the controls to each combination of their values, and reports what the figure then shows.
EVERY_SETTING = """card => {
  const controls = [...card.querySelector(".controls").children].map(control => {
    const range = control.querySelector("[type=range]");
    if (!range) return [...control.querySelectorAll("input")].map(
      input => ({ isFix: "fix" in input.dataset, choose: () => input.click() }));
    return Array.from({ length: +range.max + 1 }, (_, n) => ({
      isFix: range.dataset.fixes.split(" ").includes(`${n}`),
      choose() { range.value = n; range.dispatchEvent(new Event("input")); },
    }));
  });
  const settings = controls.reduce(
    (all, values) => all.flatMap(s => values.map(v => [...s, v])), [[]]);
  let before = [];
  return settings.map(setting => {
    setting.filter(value => !before.includes(value)).forEach(value => value.choose());
    before = setting;
    return {
      isFix: setting.some(value => value.isFix),
      outcome: card.querySelector(".verdict").dataset.outcome,
      tooLong: [...card.querySelectorAll(".box title:last-child")].map(title => title.textContent),
    };
  });
}"""


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    given = os.environ.get("HAZARDBOOK_PAGES")
    return (
        Path(given).resolve()
        if given
        else built_book(tmp_path_factory.getbasetemp()) / "results/html"
    )


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def window(browser):
    """Gives a page with these options, and a list of its errors and its requests for other files.

    Opening a window costs more than most tests do, so the tests with equal options share one.
    """

    @cache
    def window(**options):
        page, problems = browser.new_page(offline=True, **options), []
        page.on("pageerror", problems.append)
        page.on("request", lambda it: it.url.startswith(("file:", "blob:")) or problems.append(it))
        return page, problems

    return window


@pytest.fixture
def visit(window):
    """Opens a file, and afterwards checks that it asked for no other and raised no error."""
    all_problems = []

    def visit(path, viewport=DESKTOP, *, own_window=False, color_scheme="light", **options):
        page, problems = (window.__wrapped__ if own_window else window)(**options)
        problems.clear()
        all_problems.append(problems)
        page.set_viewport_size(viewport)
        page.emulate_media(media="screen", color_scheme=color_scheme)
        page.goto(path.as_uri())
        return page

    yield visit
    assert not any(all_problems), all_problems


@pytest.fixture
def chapter(visit, html, tmp_path):
    """Opens a chapter as if it had been mailed: a copy of its page, with nothing beside it."""

    def chapter(case, *more, **options):
        copy = shutil.copy(html / f"{case.notebook.stem}.html", tmp_path)
        return visit(Path(copy), *more, **options)

    return chapter


def cards(page):
    page.locator(".card").nth(page.locator(".picture script").count() - 1).wait_for()
    return page.locator(".card").all()


def outcome(card):
    return card.locator(".verdict").get_attribute("data-outcome")


def position(card):
    step, steps = card.locator(".counter").inner_text().split(" of ")
    return int(step), int(steps)


def shown(card):
    return card.locator(".panels").inner_html() + card.locator(".sentence").inner_text()


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


@CASES
def test_the_bug_can_be_provoked_and_the_fix_cannot_be_made_to_fail(chapter, case):
    page = chapter(case, PHONE)
    for card in cards(page):
        assert outcome(card) != "ok", "a figure opens on the bug"
        settings = card.evaluate(EVERY_SETTING)
        assert {each["outcome"] for each in settings if each["isFix"]} == {"ok"}
        assert {each["outcome"] for each in settings if not each["isFix"]} - {"ok"}
        assert not {text for each in settings for text in each["tooLong"]}, "no room on a phone"
    assert not scrolls_sideways(page)


@CASES
def test_a_mouse_works_the_controls(chapter, case):
    page = chapter(case)
    card = cards(page)[0]
    at_the_end, (_, steps) = shown(card), position(card)
    card.get_by_role("button", name="Restart").click()
    seen = [shown(card)]
    for _ in range(steps - 1):
        card.get_by_role("button", name="Step").click()
        seen.append(shown(card))
    assert steps > 1 and all(one != other for one, other in itertools.pairwise(seen))
    assert seen[-1].replace(" new", "") == at_the_end.replace(" new", "")
    card.get_by_role("button", name="Back").click()
    assert position(card) == (steps - 1, steps)
    card.get_by_role("button", name="Play").click()
    assert position(card) == (steps, steps)

    card.locator("[data-fix]").first.click()
    assert outcome(card) == "ok" and shown(card) != at_the_end
    for slider in card.get_by_role("slider").all():
        slider.click(position={"x": slider.bounding_box()["width"] - 2, "y": 17})
        assert slider.input_value() == slider.get_attribute("max") and outcome(card) == "ok"


@CASES
def test_a_keyboard_works_the_controls(chapter, case):
    page = chapter(case, PHONE)
    card, press = cards(page)[0], page.keyboard.press
    focused, outcomes = card.locator(":focus"), set()
    card.locator("input:checked, [type=range]").first.focus()
    for _ in range(card.locator(".controls > *").count()):
        assert focused.aria_snapshot().startswith(('- radio "', '- slider "'))  # it has a name
        if focused.get_attribute("type") == "range":
            value = int(focused.input_value())
            there, back = ("ArrowLeft", "ArrowRight") if value else ("ArrowRight", "ArrowLeft")
            press(there)
            assert abs(int(focused.input_value()) - value) == 1
            press(back)
        else:
            for _ in range(card.locator("fieldset:focus-within input").count()):
                press("ArrowRight")
                outcomes.add(outcome(card))
        press("Tab")
    assert "ok" in outcomes and outcome(card) != "ok"

    live = card.locator(".sentence [aria-live]")
    last_sentence, (_, steps) = live.inner_text(), position(card)
    press("Enter")
    assert position(card) == (steps - 1, steps) and live.inner_text() != last_sentence
    press("Tab")
    press("Space")
    assert position(card) == (steps, steps) and live.inner_text() == last_sentence


@CASES
def test_the_picture_stays_where_scripts_do_not_run_and_in_print(chapter, case):
    def picture(page):
        return page.locator(".picture:has(script) img").first

    plain = chapter(case, PHONE, java_script_enabled=False)
    assert picture(plain).bounding_box()["height"] > 100 and not plain.locator(".card").count()
    assert len(picture(plain).get_attribute("alt")) > 60
    page = chapter(case)
    card = cards(page)[0]
    assert picture(page).is_hidden()
    page.emulate_media(media="print")
    assert picture(page).is_visible() and card.is_hidden()


def test_no_page_scrolls_sideways_on_a_phone(visit, html):
    page = visit(html / "index.html", PHONE)
    for path in html.glob("*.html"):
        page.goto(path.as_uri())
        assert not scrolls_sideways(page), path.name


def test_play_runs_to_the_end_and_can_be_paused(chapter):
    page = chapter(find_case("barrier"), own_window=True)  # a window's clock cannot be put back
    card = cards(page)[0]
    page.clock.install()
    card.get_by_role("button", name="Play").click()
    card.get_by_role("button", name="Pause").click()
    paused, steps = position(card)
    page.clock.run_for(60_000)
    assert position(card) == (paused, steps) and paused < steps
    card.get_by_role("button", name="Play").click()
    page.clock.run_for(60_000)
    assert position(card) == (steps, steps) and card.get_by_role("button", name="Play").count()


def test_a_listings_line_numbers_are_not_copied_with_its_code(chapter):
    page = chapter(find_case("barrier"))
    listing = page.locator(".listing:has(.line-numbers)").first
    numbers = map(int, listing.locator(".line-numbers").inner_text().split())
    source = (find_case("barrier").kernels / "scan.cu").read_text().splitlines()
    lines = "\n".join(source[number - 1] for number in numbers)
    listing.locator("table").select_text()
    assert page.evaluate("getSelection().toString()").strip() == lines


def test_wrong_is_bright_in_dark_mode(chapter):
    """On the screen, the colour keeps its value and stands out from the picture's paper."""
    wrong = colours.OUTCOME["wrong"]
    page, contrasts = chapter(find_case("fft-plan"), color_scheme="dark"), []
    for picture in page.locator(".picture img:visible").all():
        pixels = np.asarray(Image.open(io.BytesIO(picture.screenshot())).convert("RGB"), int)
        if (np.abs(pixels - [*bytes.fromhex(wrong[1:])]).max(axis=2) < 16).sum() > 50:
            contrasts.append(colours.contrast(wrong, f"#{bytes(pixels[3, 3].tolist()).hex()}"))
    assert contrasts and min(contrasts) >= 7


def test_text_stays_text_and_figures_do_not_share_their_state(visit, tmp_path):
    text = "</script><img src=x onerror=alert(1)> $\\frac{$"

    def stage(variant):
        scene = Scene({"sky": text})
        tracks = scene.tracks(text, [text, "b"], end=1, axis=text, ticks={0: text}, roomy=True)
        scene.step(text)
        tracks.span("b", 0, 1, "sky", text)
        tracks.mark("b", 0.5, text=text)
        tracks.arrow((text, 0), ("b", 1), text=text)
        scene.conclude("ok" if variant == "fixed" else "wrong", text)
        return scene

    packed, *_ = player.prepare(stage, {"variant": Choice(text, [text, "fixed"])}, "")
    script = f"<script>{{ const element = document.body; {player.script(packed)} }}</script>"
    (path := tmp_path / "page.html").write_text(f"<meta charset=utf-8><body>{script}{script}")
    page = visit(path)
    first, second = page.locator(".card").nth(0), page.locator(".card").nth(1)
    second.get_by_role("radio", name="fixed").click()
    assert (outcome(first), outcome(second)) == ("wrong", "ok")
    assert first.locator(":checked").count() == 1 and not page.locator("img").count()
    assert first.text_content().count(text) >= 12
