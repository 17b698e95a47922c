"""Small office files for tests, with only the parts that a reader needs."""

import io
import zipfile

OOXML, ODF = "http://schemas.openxmlformats.org", "urn:oasis:names:tc:opendocument:xmlns"
RELATION = f"{OOXML}/officeDocument/2006/relationships"


def zipped(parts):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return buffer.getvalue()


def relations(kind, *targets):
    each = (
        f'<Relationship Id="r{n}" Type="{RELATION}/{kind}" Target="{to}"/>' for n, to in enumerate(targets)
    )
    return f'<Relationships xmlns="{OOXML}/package/2006/relationships">{"".join(each)}</Relationships>'


def docx(heading, text, prolog=""):
    names = f'xmlns:w="{OOXML}/wordprocessingml/2006/main"'
    style = '<w:style w:type="paragraph" w:styleId="H"><w:name w:val="heading 1"/></w:style>'
    body = (
        f'<w:p><w:pPr><w:pStyle w:val="H"/></w:pPr><w:r><w:t>{heading}</w:t></w:r></w:p>'
        f"<w:p><w:r><w:rPr><w:b/></w:rPr><w:t>{text}</w:t></w:r></w:p>"
    )
    return zipped(
        {
            "_rels/.rels": relations("officeDocument", "word/document.xml"),
            "word/_rels/document.xml.rels": relations("styles", "styles.xml"),
            "word/styles.xml": f"<w:styles {names}>{style}</w:styles>",
            "word/document.xml": f"{prolog}<w:document {names}><w:body>{body}</w:body></w:document>",
        }
    )


def pptx(*slides):
    """A slide for each (title, text). Their files are numbered backwards, as after a reordering."""
    names = f'xmlns:p="{OOXML}/presentationml/2006/main" xmlns:a="{OOXML}/drawingml/2006/main"'
    names += f' xmlns:r="{RELATION}"'
    shape = "<p:sp><p:nvSpPr><p:nvPr>{}</p:nvPr></p:nvSpPr>"
    shape += "<p:txBody><a:p><a:r><a:t>{}</a:t></a:r></a:p></p:txBody></p:sp>"
    files = [f"slides/slide{len(slides) - n}.xml" for n in range(len(slides))]
    listed = "".join(f'<p:sldId id="{256 + n}" r:id="r{n}"/>' for n in range(len(slides)))
    parts = {
        "_rels/.rels": relations("officeDocument", "ppt/presentation.xml"),
        "ppt/_rels/presentation.xml.rels": relations("slide", *files),
        "ppt/presentation.xml": f"<p:presentation {names}><p:sldIdLst>{listed}</p:sldIdLst></p:presentation>",
    }
    for file, (title, text) in zip(files, slides, strict=True):
        shapes = shape.format('<p:ph type="title"/>', title) + shape.format("", text)
        parts[f"ppt/{file}"] = f"<p:sld {names}><p:cSld><p:spTree>{shapes}</p:spTree></p:cSld></p:sld>"
    return zipped(parts)


def open_document(kind, body):
    spaces = {"office": "office", "text": "text", "draw": "drawing", "presentation": "presentation"}
    names = " ".join(f'xmlns:{prefix}="{ODF}:{space}:1.0"' for prefix, space in spaces.items())
    body = f"<office:body><office:{kind}>{body}</office:{kind}></office:body>"
    return zipped(
        {
            "mimetype": f"application/vnd.oasis.opendocument.{kind}",
            "content.xml": f"<office:document-content {names}>{body}</office:document-content>",
        }
    )


def odt(heading, text):
    return open_document("text", f'<text:h text:outline-level="1">{heading}</text:h><text:p>{text}</text:p>')


def odp(*slides):
    frame = (
        '<draw:frame presentation:class="{}"><draw:text-box><text:p>{}</text:p></draw:text-box></draw:frame>'
    )
    pages = (frame.format("title", title) + frame.format("outline", text) for title, text in slides)
    return open_document("presentation", "".join(f"<draw:page>{page}</draw:page>" for page in pages))


def epub(heading, text):
    """A table of contents, and one chapter."""
    page = '<html xmlns="http://www.w3.org/1999/xhtml"><body>{}</body></html>'
    items = "".join(f'<item id="{n}" href="{n}.xhtml" media-type="application/xhtml+xml"/>' for n in "ab")
    return zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": f'<container xmlns="{ODF}:container"><rootfiles>'
            '<rootfile full-path="book.opf"/></rootfiles></container>',
            "book.opf": f'<package xmlns="http://www.idpf.org/2007/opf"><manifest>{items}</manifest>'
            '<spine><itemref idref="a"/><itemref idref="b"/></spine></package>',
            "a.xhtml": page.format(f'<ul><li><a href="b.xhtml">{heading}</a></li></ul>'),
            "b.xhtml": page.format(f"<h1>{heading}</h1><p>{text}</p>"),
        }
    )
