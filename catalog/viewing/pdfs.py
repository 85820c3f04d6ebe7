"""A PDF's text by page, from PDFium. A page without text, such as a scan, is shown as an image."""

import contextlib
import io
import time
from typing import BinaryIO

import pypdfium2 as pdfium

from catalog.fs.isolation import isolated
from catalog.fs.reading import visible
from catalog.viewing.pdf_annotations import annotations_of
from catalog.viewing.ranges import Range
from protocol.outcome import Image, Outcome, Status
from protocol.text import quoted, some

_MOST_PAGES = 200
_ENOUGH_CPU_S = 3
_LONGEST_SIDE = 1600
_LOCKED = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)


def show_pdf(file: BinaryIO, wanted: Range, budget: int) -> Outcome:
    """`wanted` counts pages, and its `column` the characters of the first."""
    return isolated(lambda: _show(file, wanted, budget), file.name)


def _show(file: BinaryIO, wanted: Range, budget: int) -> Outcome:
    try:
        document = pdfium.PdfDocument(file)
    except pdfium.PdfiumError as error:
        if error.err_code in _LOCKED:
            why = "is encrypted, and needs a password. Ask the user for a copy without one."
        else:
            why = "is damaged or cut short. Cat with encoding=latin-1 shows its raw content."
        return Outcome(status=Status.FAILED, notes=(f"The PDF {quoted(file.name)} {why}",))
    with contextlib.suppress(pdfium.PdfiumError):
        document.init_forms()  # this build of PDFium runs no scripts
    count = len(document)
    first = max(wanted.offset + count + 1 if wanted.offset < 0 else wanted.offset, 1)
    if first > count:
        return Outcome("", notes=(f"The PDF ends at page {count:,}. `offset` and `limit` count pages.",))
    asked = min(count, first + (wanted.limit or count) - 1)
    pages: list[str] = []
    textless: list[int] = []
    damaged: list[str] = []
    last, go_on, has_print = first - 1, "", False
    while last < min(asked, first + _MOST_PAGES - 1) and (last < first or time.process_time() < _ENOUGH_CPU_S):
        number, skip = last + 1, wanted.column - 1 if last < first else 0
        try:
            printed, added = _text_of(document[number - 1])
        except pdfium.PdfiumError:
            damaged.append(str(last := number))
            continue
        if not (text := "\n".join(filter(None, [printed, added]))):
            textless.append(last := number)
            continue
        heading = f"--- page {number} of {count} ---\n"
        room = max(budget - len(heading) - 1, 0)
        part = text[skip:].encode()[:room].decode(errors="ignore")
        if is_cut := skip + len(part) < len(text):
            if pages:
                break
            go_on = f"Page {number} goes on with offset={number}, column={skip + len(part) + 1}."
        pages.append(f"{heading}{part}\n")
        textless += [number] * (not printed)
        has_print |= bool(printed)
        budget, last = room - len(part.encode()), number
        if is_cut:
            break
    notes = [f"Damaged pages: {some(damaged)}."] if damaged else []
    if document.get_formtype() == pdfium.raw.FORMTYPE_XFA_FULL:
        notes.append("It is an XFA form, whose fields and values cannot be shown.")
    if attached := document.count_attachments():
        notes.append(f"{attached:,} attached file(s) are not shown.")
    image = _picture(document[textless[0] - 1]) if textless and not has_print else None
    if textless:
        notes.append(
            f"Pages without text, as in a scan: {some(list(map(str, textless)))}. "
            + (f"Page {textless[0]} is shown as an image. " if image else "")
            + "To see one, give its number as `offset`, with limit=1." * (count > 1)
        )
    if go_on or last < count:
        notes.append(go_on or f"Pages {first}-{last} of {count:,}. Go on with offset={last + 1}.")
    return Outcome("".join(pages), notes=tuple(notes), truncated=bool(go_on) or last < asked, image=image)


def _text_of(page: pdfium.PdfPage) -> tuple[str, str]:
    """Its own text, and its form fields and annotations."""
    text = page.get_textpage()
    printed = text.get_text_range().replace("\ufffe", "-\n")  # PDFium's mark for a hyphen at the end of a line
    added = "\n".join(annotations_of(page, text))
    page.close()
    return visible(printed).strip(), visible(added)


def _picture(page: pdfium.PdfPage) -> Image:
    page.render(scale=_LONGEST_SIDE / max(page.get_size())).to_pil().save(data := io.BytesIO(), "JPEG", quality=80)
    return Image("image/jpeg", data.getvalue())
