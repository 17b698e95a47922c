import io
import os
import re
import shutil

import numpy as np
import page_models
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from test_custom_model import Complete
from test_hybrid import NOTE
from test_retriever import save_tiny
from test_server import KEY, QUERY, fill, serving

from benchmarks.postgres import temporary_server
from latefold import Document, Passage, Retriever
from latefold.ingest.previews import Preview

MARKUP = '<script>window.ran = 1</script> <img src=x onerror="window.ran = 1">'
TEXTS = {
    MARKUP: f"Before {MARKUP} after",
    "emoji": "🙂🙂🙂 alpha 🙂 beta gamma",
    "long": "-" * 30 + " the quick brown fox      " * 8 + " " * 200 + "END",
    "w" * 300: "w" * 90,
}
METADATA = [
    {"title": MARKUP, MARKUP: MARKUP},
    {"year": 2020, "post": 2**60 + 1},
    {"year": "2020", "post": 2**60},
    {"year": 1999},
]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium or Chrome on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


@pytest.fixture(scope="module")
def retriever(tmp_path_factory):
    with Retriever(model=save_tiny(tmp_path_factory.mktemp("model") / "tiny")) as retriever:
        retriever.add(list(TEXTS), TEXTS.values(), metadata=METADATA)
        Image.new("RGB", (60, 80), "white").save(jpeg := io.BytesIO(), "JPEG")
        preview = Preview(bytes(16), np.arange(12).reshape(4, 3), jpeg.getvalue()).pack()
        patches = np.random.default_rng(0).standard_normal((12, retriever.index.store.dim)) / 100
        fields = {"source": "/files/a.pdf", "page": 2}
        retriever.index.put([Document("/files/a.pdf#page=2", [Passage(patches, None, preview)], fields)])
        yield retriever


@pytest.fixture(scope="module")
def address(retriever):
    with serving(retriever) as client:
        yield str(client.base_url)


@pytest.fixture(scope="module")
def files():
    """A server over what `latefold index` would make of a small tree."""
    texts = {f"/home/team/guides/deck.pptx#slide={n}": f"slide number{n}" for n in (1, 2, 5)}
    texts |= {
        "/home/team/guides/pumps/long.md": "".join(f"line {n} of filler\n" for n in range(300)),
        "/home/team/notes/list.md": "# Kit\n- red\n- שלום עולם!\n\n| a | b |\n|---|---|\n| 1 | 2 |",
        "faq-1": "a question",
    }
    metadata = []
    for id in texts:
        path, _, slide = (id if "/" in id else "/secret/faq.csv").partition("#slide=")
        folder, name = os.path.split(path)
        fields = {"source": path, "source_folder": folder, "source_name": name}
        metadata.append(
            fields | {"source_type": name.split(".")[1]} | ({"slide": int(slide)} if slide else {})
        )
    model = Complete()
    model.max_prefix = lambda text: text.find("\n") + 1 if "filler" in text else len(text)
    with Retriever(model=model) as retriever, serving(retriever) as client:
        retriever.add(list(texts), texts.values(), metadata=metadata)
        yield str(client.base_url)


def add_filter(page, field, test, value):
    page.get_by_role("button", name="+ Filter").click()
    page.get_by_label("Field").last.fill(field)
    page.get_by_label("Test").last.select_option(label=test)
    page.get_by_label("Value").last.fill(value)
    page.get_by_label("Value").last.press("Enter")


def weights(marks):
    return marks.evaluate_all("all => all.map(mark => +mark.style.getPropertyValue('--weight'))")


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


def test_markup_stays_text_and_nothing_comes_from_elsewhere(page, address):
    requests = []
    page.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
    page.goto(address)
    search(page, MARKUP)
    hit = page.locator(".hit", has=page.get_by_role("heading", name=MARKUP))
    expect(hit.locator(".passage")).to_have_text(TEXTS[MARKUP])
    expect(page.get_by_role("status")).to_contain_text("1 hit in")  # only it has the quoted words
    hit.click()
    expect(page.locator(".document")).to_have_text(TEXTS[MARKUP])
    expect(page.locator("#groups h3", has_text="window.ran")).to_have_text(MARKUP)
    assert page.locator("body script, .body img, #reader img, #groups img").count() == 0
    assert page.evaluate("window.ran") is None
    assert all(each.startswith(address) for each in requests)


def test_all_hits_are_shaded_on_one_scale(page, address, retriever):
    hits = retriever.search("beta gamma", hybrid=True)
    explained = dict(zip([hit.id for hit in hits], retriever.explain("beta gamma", hits), strict=True))
    top = max(0.85, *(each.score for alignments in explained.values() for each in alignments))
    page.goto(f"{address}#q=beta+gamma")
    expect(page.locator(".hit")).to_have_count(5)
    for id in ("emoji", "w" * 300):
        expected = []
        for word in re.finditer(r"\w{1,40}|\S", TEXTS[id]):
            own = [
                each for each in explained[id] if each.text_span and each.text_span[0] in range(*word.span())
            ]
            if own := [each for each in own if each.score > 0]:
                asked = any(each.query_span for each in own)
                expected.append((max(each.score for each in own) / top) ** 3 * (1 if asked else 0.4))
        assert expected
        assert weights(page.locator(f".hit[data-id={id}] mark")) == pytest.approx(expected, abs=0.002)


def test_a_hit_opens_at_its_passage(page, files):
    page.goto(f"{files}#q=line+250")
    page.get_by_role("link", name="long.md").first.click()
    for _ in range(2):
        expect(page.locator(".document .focus")).to_have_text("line 250 of filler")
        expect(page.locator(".document .focus mark", has_text="250")).to_be_in_viewport()
        expect(page.get_by_text("line 299 of filler")).to_be_attached()
        page.reload()
    for _ in range(2):
        expect(page.locator(".document")).to_be_visible()
        page.get_by_role("link", name="Earlier in this document").click()
    expect(page.get_by_text("line 0 of filler")).to_be_attached()
    page.keyboard.press("Escape")
    expect(page.get_by_role("article")).to_be_hidden()
    page.goto(f"{files}#q=line&read=absent")
    expect(page.get_by_text("no longer in the index")).to_be_visible()


def test_the_slides_around_a_hit_are_at_hand(page, files):
    page.goto(f"{files}#q=number2")
    expect(page.locator(".hit .place").first).to_contain_text("guides/deck.pptx · slide 2")
    page.locator(".hit").first.click()
    page.get_by_role("link", name="Next slide").click()
    expect(page.locator(".document")).to_have_text("slide number5")  # past two blank ones
    expect(page.get_by_role("link", name="Next slide")).to_be_hidden()
    for number in (2, 1):
        page.keyboard.press("ArrowLeft")
        expect(page.locator(".document")).to_have_text(f"slide number{number}")


def test_narrowing_by_clicks_and_by_a_files_name(page, files):
    page.goto(f"{files}#q=slide")
    hits, folders = page.locator(".hit"), page.get_by_role("region", name="Folder").get_by_role("link")
    expect(folders).to_have_text(["guides4", "notes1"])
    assert "secret" not in page.content()
    folders.first.click()
    expect(folders).to_have_text(["pumps1"])
    expect(hits).to_have_count(4)
    page.get_by_role("region", name="Type").get_by_role("link", name="pptx").click()
    expect(hits).to_have_count(3)
    page.get_by_role("button", name="+ Filter").click()  # a blank row holds nothing up
    for label, left in [("type is pptx", 4), ("in guides", 6)]:
        page.get_by_label(f"Remove the filter: {label}").click()
        expect(hits).to_have_count(left)
    for test, left in [("is", 1), ("is not", 5)]:
        add_filter(page, "source", test, "faq.csv")
        expect(hits).to_have_count(left)
        page.get_by_label("Remove the filter").click()


def test_lines_keep_their_breaks_and_directions(page, files):
    page.goto(f"{files}#q=red")
    passage = page.locator(".hit", has_text="list.md").locator(".passage")
    expect(passage.locator("p:not(.blank)")).to_have_text(["Kit", "- red", "- שלום עולם!"])
    expect(passage.locator("p", has_text="שלום")).to_have_css("direction", "rtl")
    expect(passage.locator("p", has_text="red")).to_have_css("direction", "ltr")
    expect(passage.locator("td")).to_have_text(["a", "b", "1", "2"])


def test_keyboard_filters_and_history(page, address):
    page.goto(address)
    hits, press = page.locator(".hit"), page.keyboard.press
    expect(page.get_by_role("heading", name="Search 5 documents")).to_be_visible()
    page.keyboard.type("fox\n")
    expect(hits).to_have_count(5)
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp", "Enter"):
        press(key)
    expect(page.locator("#reader-title")).to_have_text(hits.nth(1).locator("h2").text_content())
    press("Escape")
    expect(hits.nth(1).locator(".open")).to_be_focused()
    for key in ("/", "Tab", "Tab", "Enter", *"year", "Tab", "Tab", *"2020", "Enter"):
        press(key)
    expect(hits).to_have_count(2)
    add_filter(page, "year", "at most", "1")
    expect(page.get_by_text("No document passes the filters")).to_be_visible()
    page.go_back()
    expect(hits).to_have_count(2)
    page.get_by_label("Remove the filter").press("Enter")
    page.get_by_role("link", name="year: 1999").press("Enter")
    expect(hits).to_have_count(1)


def test_headings_more_hits_and_hybrid_by_default(page):
    with Retriever(model=(model := Complete())) as retriever, serving(retriever) as client:
        retriever.add(map(str, range(24)), [f"cat {n}" for n in range(24)])
        passage = Passage(np.array(model.documents(["cat nap"])[0]), "cat nap", headings=("Pets", MARKUP))
        retriever.index.put([Document("nap", [passage])])
        bodies = []
        page.on("request", lambda each: each.url.endswith("/search") and bodies.append(each.post_data_json))
        page.goto(f"{client.base_url}#q=cat+nap")
        expect(page.locator(".path")).to_have_text(f"Pets › {MARKUP}")  # noqa: RUF001
        more, names = page.get_by_role("button", name="More hits"), page.locator(".hit h2")
        page.get_by_role("searchbox").fill("not yet sent")
        for shown in (20, 25):
            more.click()
            expect(names).to_have_count(shown)
        expect(more).to_be_hidden()
        assert len(set(names.all_text_contents())) == 25
        assert [(each["query"], each["offset"], each["hybrid"]) for each in bodies] == [
            ("cat nap", offset, True) for offset in (0, 10, 20)
        ]
        names.nth(22).scroll_into_view_if_needed()
        scroll = page.evaluate("scrollY")
        page.evaluate("document.querySelector('form').requestSubmit()")
        expect(names).to_have_count(10)
        page.go_back()
        expect(names).to_have_count(25)
        expect(page.locator("html")).to_have_js_property("scrollTop", scroll)
        assert scroll > 1000

        bodies.clear()
        page.get_by_label("Favour exact words").uncheck()
        expect(names).to_have_count(10)
        page.reload()
        expect(names).to_have_count(10)
        assert [each["hybrid"] for each in bodies] == [False, False]
        page.goto(f'{client.base_url}#q="nap+cat"')
        expect(page.get_by_text("No document has the quoted words")).to_be_visible()


def test_a_64_bit_number_is_shown_and_filtered_exactly(page, address):
    page.goto(f"{address}#q=fox")
    page.get_by_role("link", name=f"post: {2**60 + 1}").click()
    expect(page.locator(".hit h2")).to_have_text(["emoji"])


def test_a_phone_shows_everything_within_its_width(page, address):
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(f"{address}#q=fox&f=department&f=$nin&f={'maintenance' * 5}")
    expect(page.locator("#chips bdi")).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name="long", exact=True).click()
    expect(page.locator(".document")).to_have_text(TEXTS["long"])
    expect(page.get_by_role("searchbox")).to_be_hidden()
    assert page.locator("html, #reader-body").evaluate_all("all => all.map(e => e.scrollWidth)") == [320, 320]


def test_a_key_unlocks_pages_and_their_heat_maps(page, tmp_path):
    picture = Image.new("RGB", (448, 336), "white")
    picture.paste("red", (336, 84, 448, 168))
    with (
        Retriever(model=page_models.colpali(tmp_path)) as retriever,
        serving(retriever, api_key=KEY) as client,
    ):
        pages = [picture, picture.transpose(Image.Transpose.ROTATE_90)]
        retriever.add_pages(["a#page=2", "a#page=3"], pages, metadata=[{"page": 2}, {"page": 3}])
        page.goto(f"{client.base_url}#q=fox&f=page&f=$lte&f=2")
        for key, then in [("wrong", "That key was refused"), (KEY, "1 hit in")]:
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_text(then)).to_be_visible()
            expect(page.get_by_label("API key")).to_have_value("")
        widths = [Image.open(io.BytesIO(retriever.thumbnail(f"a#page={n}"))).width for n in (2, 3)]
        expect(page.locator(".hit img")).to_have_js_property("naturalWidth", widths[0])
        pixels = page.locator(".hit canvas").evaluate(
            "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"
        )
        [heat] = retriever.heatmaps("fox", retriever.search("fox", where={"page": 2}))
        assert np.array(pixels[3::4]) / max(pixels[3::4]) == pytest.approx(heat.ravel(), abs=0.01)
        page.locator(".hit .picture").click()
        expect(page.locator("#reader img")).to_have_js_property("naturalWidth", widths[0])
        page.get_by_role("link", name="Next page").click()
        expect(page.locator("#reader img")).to_have_js_property("naturalWidth", widths[1])
        expect(page.locator("#reader canvas")).to_be_visible()


def test_a_server_that_hangs(page, address):
    page.goto(f"{address}#q=fox")
    expect(page.locator(".hit")).to_have_count(5)
    page.evaluate("() => { AbortSignal.timeout = () => (window.timer = new AbortController()).signal }")
    page.route("**/info", lambda route: None)
    search(page, "beta")
    expect(page.get_by_role("status")).to_have_text("Searching…")
    expect(page.locator(".hit")).to_have_count(0)
    page.evaluate("timer.abort(new DOMException('', 'TimeoutError'))")
    expect(page.get_by_text("The server timed out")).to_be_visible()


@pytest.mark.usefixtures("postgres")  # which skips if there is none; this test stops a server of its own
def test_a_database_that_goes_down(page):
    with (
        temporary_server("fsync=off") as database,
        Retriever(f"{database.url}&timeout=1", model=Complete()) as retriever,
        serving(retriever) as client,
    ):
        retriever.add(["a", "b"], ["a cat", "a dog"], metadata=[{"kind": "cat"}, {"kind": "dog"}])
        page.goto(f"{client.base_url}#q=cat")
        page.get_by_role("region", name="kind").get_by_role("link", name="dog").click()
        expect(page.locator(".hit h2")).to_have_text(["b"])
        database.stop()
        try:
            page.locator(".hit h2").click()
            expect(page.get_by_role("alert")).to_contain_text("The index is not available")
            search(page, "dog")
            expect(page.get_by_role("heading", name="The index is not available")).to_be_visible()
            expect(page.locator(".hit")).to_have_count(0)
            assert str(database.folder) not in page.content()
        finally:
            database.start()
        search(page, "dog")
        page.locator(".hit h2").click()
        expect(page.locator(".document")).to_have_text("a dog")


def test_an_index_that_is_filled_later_finds_a_code_first(page, tmp_path):
    codes = ["XK-4410A", "XK-4410", "XK-4410C", "XK-4401B", "XK-4411B"]
    texts = {code: f"Part {code} is a hydraulic valve." for code in codes} | {"note": NOTE.format("XK-4410B")}
    with Retriever(tmp_path) as served, serving(served) as client:
        page.goto(str(client.base_url))
        expect(page.get_by_text("This index is empty")).to_be_visible()
        with Retriever(tmp_path) as writer:
            writer.add(list(texts), texts.values())
        search(page, "XK-4410B")
        expect(page.locator(".hit h2").first).to_have_text("note")


def test_empty_and_error_states(page):
    with Retriever() as retriever, serving(retriever) as client:
        page.goto(str(client.base_url))
        expect(page.get_by_text("This index is empty")).to_be_visible()
        fill(retriever.index)
        for query, then in [
            ("words", "searched by vectors"),
            ("[[1, 2]]", "width 2"),
            (str(QUERY), "10 hits"),
        ]:
            search(page, query)
            expect(page.get_by_text(then)).to_be_visible()
        page.route("**/info", lambda route: route.abort())
        page.keyboard.press("Enter")
        expect(page.get_by_text("The server did not answer")).to_be_visible()


def test_a_page_of_another_origin_cannot_write(page, address, retriever):
    with Retriever() as other, serving(other) as client:
        page.route("**/blank", lambda route: route.fulfill(content_type="text/html", body=""))
        page.goto(f"{client.base_url}/blank")
        request = {"method": "POST", "mode": "no-cors", "body": '{"ids": ["emoji"]}'}
        page.evaluate("all => fetch(...all).catch(() => 0)", [f"{address}/documents/delete", request])
    assert "emoji" in retriever
