import io
import json
import shutil

import numpy as np
import page_models
import pytest
import torch
from pdfs import write_pdf
from PIL import Image
from test_retriever import edit, save_tiny

from latefold import Document, Retriever, models
from latefold.cli import main
from latefold.ingest.pooling import pool
from latefold.readers import images


@pytest.fixture(scope="module")
def colpali(tmp_path_factory):
    return page_models.colpali(tmp_path_factory.mktemp("colpali"))


def marked(box=(336, 84, 448, 168)):
    """A page of 4 x 4 parts. The last of the second row is red."""
    page = Image.new("RGB", (448, 336), "white")
    page.paste("red", box)
    return page


def test_scores_are_those_of_transformers_own_colpali(colpali):
    import transformers

    processor = transformers.ColPaliProcessor.from_pretrained(colpali)
    model = transformers.ColPaliForRetrieval.from_pretrained(colpali)
    pages = [marked(), marked((0, 0, 448, 300))]
    with torch.inference_mode():
        asked, held = (
            model(**{key: value for key, value in inputs.items() if key != "labels"}).embeddings
            for inputs in (processor(text=["a red box"]), processor(images=pages))
        )
    with Retriever(model=colpali) as retriever:
        retriever.add_pages(["0", "1"], pages)
        assert retriever.get("0").vectors.shape == (1030, 128)
        scores = [hit.score for hit in sorted(retriever.search("a red box"), key=lambda hit: hit.id)]
    assert scores == pytest.approx(processor.score_retrieval(asked, held)[0].tolist(), rel=0.02)


@pytest.mark.parametrize(
    ("family", "factor", "shape"),
    [("colpali", 1, (32, 32)), ("colpali", 3, (32, 32)), ("colqwen2", 2, (12, 16)), ("colsmol", 1, (12, 16))],
)
def test_the_heat_lies_where_the_match_is(tmp_path, monkeypatch, family, factor, shape):
    with Retriever(model=getattr(page_models, family)(tmp_path / "model"), pool=factor) as retriever:
        retriever.add_pages(["page"], [marked()])
        [hit], model = retriever.search("où?"), retriever.load_model()
        [alignments] = retriever.explain("où?", [hit])
        assert {each.query_span for each in alignments} == {None, (0, 1), (1, 2), (2, 3)}
        assert sum(each.score for each in alignments) == pytest.approx(hit.score, rel=0.02)

        # An untrained model knows no words, so the query becomes what tells a red page from a white one.
        (red, grid), (white, _) = model.pages([marked((0, 0, 448, 336)), marked((0, 0, 0, 0))])
        assert len(retriever.get("page").vectors) == len(red) // factor
        redness = (red - white)[grid].mean(axis=(0, 1))
        monkeypatch.setattr(model, "queries", lambda _: [np.tile(redness, (len(alignments), 1))])
        [heat] = retriever.heatmaps("où!", [hit])  # new, or the last query's vectors would serve
    assert (heat.shape, heat.min(), heat.max()) == (shape, 0, 1)
    parts = heat.reshape(4, shape[0] // 4, 4, -1).mean(axis=(1, 3))
    assert np.argwhere(parts > parts.max() / 2).tolist() == [[1, 3]]


def test_pooling_merges_what_is_alike():
    random = np.random.default_rng(0)
    kinds, centres = random.permutation(np.arange(60) // 3), np.linalg.qr(random.normal(size=(32, 32)))[0]
    pooled, homes = pool((centres[kinds] + random.normal(size=(60, 32)) / 100).astype(np.float32), 3)
    assert len(pooled) == 20
    np.testing.assert_allclose(pooled[homes], centres[kinds], atol=0.03)
    assert len(pool(np.ones((9, 4), np.float32), 2)[0]) == 1


def test_a_pdf_is_kept_in_step_and_needs_no_file_to_show(colpali, tmp_path):
    path = write_pdf(tmp_path / "a.pdf", "Refunds", "", "Zebras")
    with Retriever(tmp_path / "index", model=colpali, pool=2) as retriever:
        assert [retriever.add_file(path), retriever.add_file(path)] == [3, 0]
        assert retriever.search("zebras", hybrid=True)[0].id == f"{path}#page=3"
        assert retriever.add_file(write_pdf(path, "Refunds", "Cats")) == 1
    path.unlink()
    with Retriever(tmp_path / "index") as retriever:
        assert sorted(hit.text for hit in retriever.search("cats")) == ["Cats", "Refunds"]
        thumbnail = Image.open(io.BytesIO(retriever.thumbnail(f"{path}#page=2")))
        assert (thumbnail.format, thumbnail.size) == ("JPEG", (297, 384))
        assert retriever.thumbnail(f"{path}#page=3") is None
        assert [retriever.add_pages(["p"], [page]) for page in (marked(), marked((0, 0, 9, 9)))] == [1, 1]
        assert len(retriever.get("p").vectors) == 515
    with pytest.raises(ValueError, match="with pool 2"):
        Retriever(tmp_path / "index", pool=3)


def test_adding_a_file_again_keeps_the_users_metadata_keys(colpali, tmp_path):
    path = write_pdf(tmp_path / "a.pdf", "Refunds")
    id, fields = f"{path}#page=1", {"page": 1, "source": str(path), "acl": ["hr"]}
    with Retriever(model=colpali) as retriever:
        retriever.add_file(path)
        retriever.index.put([Document(id, retriever.get(id).passages, fields)])
        assert retriever.add_file(path) == 0
        assert retriever.add_file(write_pdf(path, "Cats")) == 1
        assert retriever.get(id).text == "Cats" and retriever.get(id).metadata.items() >= fields.items()


def test_a_page_with_new_metadata_or_text_needs_no_model(colpali, tmp_path, monkeypatch):
    with Retriever(tmp_path, model=colpali, pool=2) as retriever:
        retriever.add_pages(["a"], [marked()])
        before, thumbnail = retriever.get("a"), retriever.thumbnail("a")
    with Retriever(tmp_path) as retriever:
        with monkeypatch.context() as patch:
            patch.delattr(models, "load")
            assert retriever.add_pages(["a"], [marked()], texts=["Red"], metadata=[{"n": 1}]) == 1
        after = retriever.get("a")
        assert (after.text, after.metadata, retriever.thumbnail("a")) == ("Red", {"n": 1}, thumbnail)
        np.testing.assert_allclose(after.vectors, before.vectors, atol=0.01)
        assert retriever.add_pages(["a", "b"], [marked(), marked((0, 0, 9, 9))]) == 2
        assert retriever.get("a").metadata == {} and retriever.thumbnail("b") != thumbnail


def test_bad_input_changes_nothing(colpali, tmp_path):
    with Retriever(model=colpali) as retriever:
        with pytest.raises(ValueError, match="reads pages, not text"):
            retriever.add(["a"], ["words"])
        with pytest.raises(ValueError, match=r"page 'b' is 'b\.png'"):
            retriever.add_pages(["a", "b"], [marked(), "b.png"])
        with pytest.raises(ValueError, match="longer than 512 tokens"):
            retriever.search("x" * 600)
        assert len(retriever) == 0
    with Retriever(model=save_tiny(tmp_path / "text")) as retriever:
        with pytest.raises(ValueError, match="reads text, not pages"):
            retriever.add_pages(["a"], [marked()])
        retriever.add(["a"], ["words"])
        assert (retriever.thumbnail("a"), retriever.heatmaps("a", retriever.search("a"))) == (None, [None])


def test_a_query_is_only_ever_text(colpali, tmp_path):
    marked().save(tmp_path / "a.png")
    queries = [str(tmp_path / "a.png"), "an <image> tag", "x"]
    *lengths, one = map(len, models.load(str(colpali)).queries(queries))
    assert lengths == [one - 1 + len(query) for query in queries[:2]]


def test_an_image_model_runs_no_code_of_its_own(colpali, tmp_path):
    folder = shutil.copytree(colpali, tmp_path / "model")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"attn_implementation": "no_such_code"}
    edit(folder / "config.json", lambda c: {**c, "vlm_config": {**c["vlm_config"], **code}})
    assert models.load(str(folder))._model[0].config.vlm_config._attn_implementation == "sdpa"
    edit(folder / "config.json", lambda c: {**c, "model_type": "x", "auto_map": {"AutoConfig": "custom.X"}})
    with pytest.raises(ValueError, match="custom code"):
        models.load(str(folder))
    assert not (tmp_path / "ran").exists()


def test_pictures_read_as_a_person_sees_them(tmp_path):
    page, exif = Image.new("L", (40, 20), 255), Image.Exif()
    page.paste(100, (0, 0, 16, 8))
    exif[0x0112] = 6
    page.rotate(90, expand=True).save(tmp_path / "turned.JPG", exif=exif, quality=100)
    page.convert("CMYK").save(tmp_path / "print.jpg", quality=100)
    Image.fromarray(np.asarray(page).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.merge("LA", [Image.new("L", page.size), page.point(lambda v: 255 - v)]).save(tmp_path / "clear.png")
    page.save(tmp_path / "scan.tif", save_all=True, append_images=[page])
    records = [record for path in sorted(tmp_path.iterdir()) for record in images.read(path)]
    assert [record.metadata.get("page") for record in records] == [None, None, None, 1, 2, None]
    for record in records:
        np.testing.assert_allclose(images.draw(record), page.convert("RGB"), atol=3, err_msg=record.id)


def test_the_command_line(colpali, tmp_path, monkeypatch, capsys):
    def run(*argv, status=0):
        assert main(argv) == status
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in argv else out

    monkeypatch.chdir(tmp_path)
    (docs := tmp_path / "docs").mkdir()
    write_pdf(docs / "a.pdf", "Refunds", "")
    marked().save(docs / "b.png")
    (docs / "cut.png").write_bytes((docs / "b.png").read_bytes()[:200])
    (docs / "notes.txt").write_text("passed over")
    report = run("index", "ix", "docs", "--model", str(colpali), "--pool", "2", "--json", status=1)
    assert (report["indexed"], [each["source"] for each in report["failed"]]) == (3, [str(docs / "cut.png")])
    (docs / "cut.png").unlink()
    write_pdf(docs / "a.pdf", "Refunds")
    report = run("index", "ix", "docs", "--json")
    assert (report["indexed"], report["unchanged"], report["deleted"]) == (0, 2, 1)
    hits = run("search", "ix", "refunds", "--explain", "--json")["hits"]
    assert [np.shape(hit["heatmap"]) for hit in hits] == [(32, 32)] * 2
    assert "#" in run("search", "ix", "refunds", "--explain").replace("#page", "")
