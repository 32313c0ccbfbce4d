"""Tests the pages in Chromium."""

import csv
import io

import pytest
from PIL import Image
from playwright.sync_api import expect

from pas_eval.curation.results import (
    Annotation,
    Cluster,
    LabelIssue,
    LabelRequest,
    NearCopy,
    Neighbour,
)
from pas_eval.report.curation_pages import (
    render_annotation_page,
    render_audit_page,
    render_cluster_page,
)
from pas_store.utils.files import escape_csv_formula

MARKUP = "</script><img src=x onerror=alert(1)><!--"
CLASSES = {"Apple": ["Fuji", "Royal Gala"], "Pear": ["Anjou"]}
REQUESTS = [
    LabelRequest("a.png", "Apple", ("Royal Gala", "Fuji"), (Neighbour("b.png", ""),)),
    LabelRequest(
        "b.png", "Apple", ("Fuji",), (Neighbour("a.png", ""), Neighbour("absent.png", "Fuji"))
    ),
    LabelRequest("c.png", "Pear", ("Anjou",), ()),
    LabelRequest("d.png", "Apple", (), ()),
]


@pytest.fixture
def images(create_locator):
    for name, colour in zip("abc", ("red", "green", "blue"), strict=True):
        Image.new("RGB", (60, 90), colour).save(f"{name}.png")
    return create_locator()


@pytest.fixture
def page(open_page, images):
    return open_page(render_annotation_page(REQUESTS, [], CLASSES, images))


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def submit_name(page, name):
    page.keyboard.insert_text(name)
    page.keyboard.press("Enter")


def read_texts(page, selector):
    return page.locator(selector).all_text_contents()


def save_rows(page):
    with page.expect_download() as event:
        page.keyboard.press("Control+s")
    assert event.value.suggested_filename == "annotations.csv"
    header, *rows = csv.reader(io.StringIO(event.value.path().read_bytes().decode(), newline=""))
    assert header == ["\ufeffid", "parent", "class"]
    return rows


def test_file_has_earlier_rounds_and_answers_but_not_skipped_photos(open_page, images):
    earlier = [Annotation("x.png", "Pear", "Bosc"), Annotation("y.png", "", "")]
    page = open_page(render_annotation_page(REQUESTS, earlier, CLASSES, images))
    press_keys(page, "9", "Enter", "2", "0", "ArrowRight", "Space", "7", "u", "p", "Enter")
    assert read_texts(page, "#position") == ["Photo 3 of 4"]
    assert read_texts(page, "#progress") == ["2 labelled · 1 cannot tell · 1 to go"]
    assert read_texts(page, "#save-status") == ["3 unsaved changes"]
    assert save_rows(page) == [
        ["x.png", "Pear", "Bosc"],
        ["y.png", "", ""],
        ["a.png", "Apple", "Fuji"],
        ["b.png", "Apple", ""],
        ["d.png", "Apple", "7up"],
    ]
    assert read_texts(page, "#save-status") == ["All saved"]


def test_new_name_labels_neighbours_and_is_offered_only_for_its_parent(page):
    assert page.locator("#photo img").evaluate("i => i.decode().then(() => i.naturalWidth)") == 60
    submit_name(page, " Pink Lady ")
    assert read_texts(page, "#neighbours figcaption") == ["Pink Lady", "Fuji"]
    assert read_texts(page, "#neighbours .missing") == ["absent.png"]
    assert read_texts(page, "#choices li") == ["1Fuji", "2Pink Lady", "3Royal Gala"]
    press_keys(page, "2")
    assert read_texts(page, "#choices .name") == ["Anjou"]


def test_tab_completes_and_enter_prefers_the_known_spelling(page):
    press_keys(page, "g", "a", "Tab")
    assert page.input_value("#name") == "Royal Gala"
    press_keys(page, "Enter")
    page.keyboard.insert_text("royal  gala")
    assert "Royal Gala" in page.inner_text("#name-warning")
    press_keys(page, "Enter", *"ANJOU", "ArrowDown", "Enter")
    assert [row[2] for row in save_rows(page)] == ["Royal Gala", "Royal Gala", "ANJOU"]


def test_work_and_undo_history_survive_reload_and_reach_other_tabs(page, open_page, images):
    press_keys(page, "1", "1", "ArrowLeft", "0")
    page.reload()
    assert read_texts(page, "#position, #save-status") == ["Photo 3 of 4", "2 unsaved changes"]
    html = render_annotation_page(REQUESTS, [], CLASSES, images)
    other_tab = open_page(html, page.context.new_page())
    press_keys(other_tab, "Control+z")
    expect(page.locator("#progress")).to_have_text("2 labelled · 0 cannot tell · 2 to go")
    assert [row[2] for row in save_rows(page)] == ["Royal Gala", "Fuji"]
    assert save_rows(open_page(render_annotation_page(REQUESTS[:3], [], CLASSES, images))) == []


def test_page_warns_and_works_without_storage(open_page, shared_tab, images):
    script = "Object.defineProperty(window, 'localStorage', {get() { throw new Error(); }})"
    (tab := shared_tab.context.new_page()).add_init_script(script)
    page = open_page(render_annotation_page(REQUESTS, [], CLASSES, images), tab)
    assert page.is_visible("#storage-warning")
    press_keys(page, "2")
    assert save_rows(page) == [["a.png", "Apple", "Fuji"]]


def test_rename_includes_earlier_rounds_and_is_one_undo_step(open_page, images):
    earlier = [Annotation("x.png", "Apple", "Rde"), Annotation("y.png", "Pear", "Rde")]
    page = open_page(render_annotation_page(REQUESTS, earlier, {"Apple": ["Rde"]}, images))
    press_keys(page, "3", "F2")
    submit_name(page, "Red")
    assert read_texts(page, "#choices .name") == ["Fuji", "Red"]
    assert [row[2] for row in save_rows(page)] == ["Red", "Rde", "Red"]
    press_keys(page, "Control+z", "F2")
    assert page.input_value("#new-name") == "Rde"
    page.check("#all-parents")
    page.fill("#new-name", "Red")
    press_keys(page, "Enter")
    assert [row[2] for row in save_rows(page)] == ["Red", "Red", "Red"]


def test_composition_and_held_keys_do_not_answer(page):
    page.dispatch_event("#name", "keydown", {"key": "1", "repeat": True})
    page.dispatch_event("#name", "keydown", {"key": "1", "isComposing": True})
    protocol = page.context.new_cdp_session(page)
    protocol.send("Input.imeSetComposition", {"text": "ふ", "selectionStart": 1, "selectionEnd": 1})
    press_keys(page, "Enter")
    page.dispatch_event("#name", "keydown", {"key": "Enter", "keyCode": 229})
    assert read_texts(page, "#progress") == ["0 labelled · 0 cannot tell · 4 to go"]


def test_pointer_controls_keep_the_focus_in_the_name_field(page):
    page.dblclick("#choice-1")
    page.click("#cannot-tell")
    page.click("#overview div:last-child")
    assert read_texts(page, "#photo .missing") == ["d.png"]
    submit_name(page, "Cox")
    page.click("#photo img")
    press_keys(page, "1", "Escape")
    expect(page.locator("#name")).to_be_focused()
    assert [row[2] for row in save_rows(page)] == ["Fuji", "", "Cox"]


def test_names_stay_text_and_formulas_are_escaped(open_page, images):
    names = [MARKUP, "__proto__", 'a,"b"', "=1+1", "-x", "@x", "+x", "'x", "تفاح", "W" * 2000]
    earlier = [Annotation(f"{space}=x", "a\nb", "c\rd") for space in " \t\x1c\x85\u3000\ufeff"]
    requests = [LabelRequest(name, name, (name,), (Neighbour(name, name),)) for name in names]
    page = open_page(render_annotation_page(requests, earlier, {"__proto__": names}, images))
    for name in names:
        assert read_texts(page, "#parent, #photo, #choice-0 .name") == [name] * 3
        submit_name(page, name)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 1366
    page.reload()
    rows = [*(vars(row).values() for row in earlier), *([name] * 3 for name in names)]
    assert save_rows(page) == [list(map(escape_csv_formula, row)) for row in rows]


def test_500_photos_fit_the_window_and_recent_names_keep_a_digit(open_page, images):
    classes = tuple(f"Class {index}" for index in range(100))
    neighbours = (Neighbour("a.png", "Fuji"),) * 12
    requests = [LabelRequest(f"{index}.png", "", classes, neighbours) for index in range(500)]
    html = render_annotation_page(requests, [], {}, images)
    assert html.count("data:image/jpeg") == 1
    page = open_page(html)
    for name in "ABCDEF":
        submit_name(page, name)
    assert read_texts(page, "#choices .name")[:9] == [*classes[:4], *"FEDCB"]
    size = page.evaluate("(e => [e.scrollWidth, e.scrollHeight])(document.documentElement)")
    assert size == [1366, 650]


def test_page_without_requests_saves_earlier_rounds(open_page, images):
    page = open_page(render_annotation_page([], [Annotation("x", "", "Cox")], {}, images))
    press_keys(page, "1", "ArrowRight")
    assert read_texts(page, "#position") == ["There are no photos to label"]
    assert save_rows(page) == [["x", "", "Cox"]]


def test_cluster_page_states_which_parents_have_no_distinct_cluster(open_page, images):
    clusters = [
        Cluster("Apple", 1, 1200, 0.914, True, MARKUP, ("a.png", "absent.png")),
        Cluster("Pear", 1, 1, 0.2, False, "", ("a.png",)),
    ]
    html = render_cluster_page(clusters, [MARKUP], images)
    assert html.count("data:image/jpeg") == 1
    assert "default-src 'none'" in html
    page = open_page(html)
    assert read_texts(page, "h1 + p, .missing") == [MARKUP, "absent.png"]
    assert read_texts(page, "#parent-1 p") == [
        "Distinct clusters: 1 of 1.",
        "1,200 images",
        "Stability 0.91",
        f"Looks like the base class {MARKUP}",
    ]
    assert read_texts(page, "#parent-2 > p")[0].startswith("No distinct cluster")


def test_audit_page_shows_issues_and_copies_with_their_photos(open_page, images):
    issues = [LabelIssue("a.png", MARKUP, "Pear", 0.876, "coarse", (Neighbour("b.png", "Pear"),))]
    copies = [NearCopy("a.png", "base", "c.png", "query", 0.9991)]
    page = open_page(render_audit_page(issues, copies, images))
    assert read_texts(page, "h3, h3 + p") == [
        f"1. Labelled {MARKUP}, but looks like Pear",
        "Coarse label · score 0.88 · a.png",
    ]
    assert read_texts(page, "figcaption") == ["Pear", "base a.png", "query c.png"]
    uris = images.encode_images([], ["a.png", "b.png", "c.png"])
    script = "photos => photos.map(photo => getComputedStyle(photo).backgroundImage)"
    expected = [f'url("{uris[f"{name}.png"]}")' for name in "abac"]
    assert page.locator(".photo").evaluate_all(script) == expected
