"""Small PDFs for tests."""

import ctypes

import pypdfium2 as pdfium


def write_pdf(path, *pages):
    """A Letter page for each text, in Helvetica."""
    document = pdfium.PdfDocument.new()
    for text in pages:
        page = document.new_page(612, 792)
        for row, line in enumerate(text.splitlines()):
            words = pdfium.raw.FPDFPageObj_NewTextObj(document, b"Helvetica", 14)
            wide = ctypes.create_string_buffer((line + "\0").encode("utf-16-le"))
            pdfium.raw.FPDFText_SetText(words, ctypes.cast(wide, pdfium.raw.FPDF_WIDESTRING))
            pdfium.raw.FPDFPageObj_Transform(words, 1, 0, 0, 1, 72, 720 - 18 * row)
            pdfium.raw.FPDFPage_InsertObject(page, words)
        page.gen_content()
    document.save(path)
    document.close()
    return path


def write_raw_pdf(path, content, *, page="", catalog=""):
    """One page that draws `content` with the font /F. PDFium makes up for the missing table of offsets."""
    font = "<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog} >>",
        "<< /Type /Pages /MediaBox [0 0 600 900] /Count 1 /Kids [3 0 R] >>",
        f"<< /Type /Page /Parent 2 0 R /Contents 4 0 R /Resources {font} {page} >>",
        f"<< /Length {len(content)} >>\nstream\n{content}\nendstream",
    ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    path.write_text(f"%PDF-1.7\n{body}trailer\n<< /Root 1 0 R >>\n%%EOF\n")
    return path
