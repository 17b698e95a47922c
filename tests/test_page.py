import io
import os
import shutil

import numpy as np
import page_models
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from test_custom_model import Complete
from test_retriever import save_tiny
from test_server import KEY, QUERY, fill, serving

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
    assert page.locator("#hits script, .body img").count() == 0
    assert page.evaluate("window.ran") is None
    assert all(each.startswith(address) for each in requests)


def test_words_are_shaded_by_their_share(page, address, retriever):
    [alignments] = retriever.explain("beta gamma", retriever.search("beta gamma", subset=["emoji"]))
    shares = {}
    for word in ("alpha", "beta", "gamma"):
        start = TEXTS["emoji"].index(word)
        own = [
            each.share for each in alignments if each.text_span and 0 <= each.text_span[0] - start < len(word)
        ]
        shares |= {word: sum(own)} if own else {}
    page.goto(f"{address}#q=beta+gamma")
    marks = page.locator(".hit", has_text="emoji").locator("mark").filter(has_not_text="🙂")
    expect(marks).to_have_text(list(shares))
    weights = np.array(marks.evaluate_all("all => all.map(mark => +mark.style.getPropertyValue('--weight'))"))
    expected = np.array(list(shares.values()))
    assert (weights / weights.max()) ** 2 == pytest.approx(expected / expected.max(), abs=0.01)


def test_keyboard_filters_and_history(page, address):
    page.goto(address)
    hits, press = page.locator(".hit"), page.keyboard.press
    expect(page.get_by_role("heading", name="Search 5 documents")).to_be_visible()
    page.keyboard.type("fox\n")
    expect(hits).to_have_count(5)
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp"):
        press(key)
    expect(hits.nth(1)).to_be_focused()
    for key in ("/", "Tab", "Tab", "Enter", *"year", "Tab", "Tab", *"2020", "Enter"):
        press(key)
    expect(hits).to_have_count(2)
    page.get_by_label("Value").fill("1")
    press("Enter")
    expect(page.get_by_text("No document passes the filters")).to_be_visible()
    page.go_back()
    expect(hits).to_have_count(2)
    page.get_by_label("Remove this filter").press("Enter")
    page.get_by_role("button", name="year: 1999").press("Enter")
    expect(hits).to_have_count(1)


def test_headings_more_hits_and_hybrid_by_default(page):
    with Retriever(model=(model := Complete())) as retriever, serving(retriever) as client:
        retriever.add(map(str, range(24)), [f"cat {n}" for n in range(24)])
        passage = Passage(np.array(model.documents(["cat nap"])[0]), "cat nap", headings=("Pets", MARKUP))
        retriever.index.put([Document("nap", [passage])])
        bodies = []
        page.on("request", lambda request: request.post_data and bodies.append(request.post_data_json))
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
        page.get_by_label("Favour exact words").uncheck()
        expect(names).to_have_count(10)
        page.reload()
        expect(names).to_have_count(10)
        assert [each["hybrid"] for each in bodies[3:]] == [False, False]
        page.goto(f'{client.base_url}#q="nap+cat"')
        expect(page.get_by_text("No document has the quoted words")).to_be_visible()


def test_a_64_bit_number_is_shown_and_filtered_exactly(page, address):
    page.goto(f"{address}#q=fox")
    page.get_by_role("button", name=f"post: {2**60 + 1}").click()
    expect(page.locator(".hit h2")).to_have_text(["emoji"])


def test_a_phone_shows_everything_within_its_width(page, address):
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(f"{address}#q=fox&f=year&f=$nin&f=1")
    page.locator(".hit", has_text="long").get_by_role("button", name="Whole passage").click()
    expect(page.locator(".whole")).to_have_text(TEXTS["long"])
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_a_key_unlocks_pages_and_their_heat_maps(page, tmp_path):
    picture = Image.new("RGB", (448, 336), "white")
    picture.paste("red", (336, 84, 448, 168))
    with (
        Retriever(model=page_models.colpali(tmp_path)) as retriever,
        serving(retriever, api_key=KEY) as client,
    ):
        retriever.add_pages(["a"], [picture], metadata=[{"page": 2}])
        page.goto(f"{client.base_url}#q=fox")
        for key, then in [("wrong", "That key was refused"), (KEY, "page 2")]:
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_text(then)).to_be_visible()
        width = Image.open(io.BytesIO(retriever.thumbnail("a"))).width
        expect(page.locator(".page img")).to_have_js_property("naturalWidth", width)
        pixels = page.locator(".page canvas").evaluate(
            "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"
        )
        [heat] = retriever.heatmaps("fox", retriever.search("fox", where={"page": 2}))
        assert np.array(pixels[3::4]) / max(pixels[3::4]) == pytest.approx(heat.ravel(), abs=0.01)
        page.locator(".page").press("Enter")
        expect(page.get_by_role("dialog").get_by_role("img")).to_be_visible()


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
