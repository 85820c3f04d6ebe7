"""What a PDF page holds beside its text: form fields, comments, marked passages and links."""

import ctypes
from collections.abc import Iterator
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

_MARKINGS = (raw.FPDF_ANNOT_HIGHLIGHT, raw.FPDF_ANNOT_UNDERLINE, raw.FPDF_ANNOT_SQUIGGLY, raw.FPDF_ANNOT_STRIKEOUT)


def annotations_of(page: pdfium.PdfPage, text: pdfium.PdfTextPage) -> list[str]:
    """One entry for each, such as `[Field name: Ada]`. The buttons of a radio group give one together."""
    found = []
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            found.append(_describe(annotation, page, text))
        finally:
            raw.FPDFPage_CloseAnnot(annotation)
    return [f"[{one}]" for one in dict.fromkeys(found) if one]


def _describe(annotation: Any, page: pdfium.PdfPage, text: pdfium.PdfTextPage) -> str:
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    if kind == raw.FPDF_ANNOT_WIDGET:
        return _field(annotation, page.formenv and page.formenv.raw)
    if kind == raw.FPDF_ANNOT_LINK:
        action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(annotation))
        address = _string(raw.FPDFAction_GetURIPath, page.pdf, action, codec="utf-8")
        return address and f"Link: {address}"
    if not annotation or kind == raw.FPDF_ANNOT_POPUP:  # only the window of another
        return ""
    name, author, comment = (_entry(annotation, key) for key in (b"Subtype", b"T", b"Contents"))
    passage = " ".join(" ".join(_marked(annotation, text)).split()) if kind in _MARKINGS else ""
    label = "Note" if kind == raw.FPDF_ANNOT_TEXT else name or "Annotation"
    return label + (passage and f' of "{passage}"') + (author and f" by {author}") + (comment and f": {comment}")


def _field(widget: Any, form: Any) -> str:
    """Tools that merge files often drop the form and keep its widgets."""
    name = _string(raw.FPDFAnnot_GetFormFieldName, form, widget) or _entry(widget, b"T")
    options = range(raw.FPDFAnnot_GetOptionCount(form, widget))
    chosen = (at for at in options if raw.FPDFAnnot_IsOptionSelected(form, widget, at))
    value = (
        ", ".join(_string(raw.FPDFAnnot_GetOptionLabel, form, widget, at) for at in chosen)
        or _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)
        or _entry(widget, b"V")
    )
    return f"Field {name}: {value}" if value else f"Field {name}, empty"


def _marked(annotation: Any, text: pdfium.PdfTextPage) -> Iterator[str]:
    corners = raw.FS_QUADPOINTSF()
    for index in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
        raw.FPDFAnnot_GetAttachmentPoints(annotation, index, corners)
        xs, ys = ([getattr(corners, f"{axis}{number}") for number in "1234"] for axis in "xy")
        yield text.get_text_bounded(min(xs), min(ys), max(xs), max(ys))


def _entry(annotation: Any, key: bytes) -> str:
    return _string(raw.FPDFAnnot_GetStringValue, annotation, key)


def _string(function: Any, *arguments: Any, codec: str = "utf-16-le") -> str:
    """PDFium's functions are called twice: for the length, and with a buffer."""
    buffer = ctypes.create_string_buffer(length := function(*arguments, None, 0))
    function(*arguments, ctypes.cast(buffer, function.argtypes[-2]), length)
    return "\n".join(buffer.raw.decode(codec, "replace").rstrip("\0").splitlines())
