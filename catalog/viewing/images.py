"""Images as model APIs take them. One that they refuse stays in the conversation, and so ends it."""

import io
import os
import warnings
from typing import BinaryIO

from PIL import Image, ImageOps, UnidentifiedImageError

from protocol import outcome
from protocol.limits import KIB
from protocol.outcome import Outcome
from protocol.text import one_line, size

_MOST_BYTES = 3584 * KIB
"""As base64 it stays under the 5 MB that models take."""
_LONGEST_SIDE = 2000
"""APIs take 8,000 pixels, but only this many once a conversation holds some twenty images."""
_TAKEN = ("PNG", "JPEG", "GIF", "WEBP")
_CONVERTED = ("BMP", "TIFF", "ICO", "AVIF")


def show_image(file: BinaryIO, media_type: str, name: str) -> Outcome:
    """The file itself if a model takes it, else a copy that fits, else a description."""
    length = file.seek(0, os.SEEK_END)
    what = f"{name} is an image ({media_type}, {size(length)})"
    try:
        with warnings.catch_warnings(action="ignore"):
            # Decoding takes four bytes a pixel, in a worker that other calls share.
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = Image.open(file, formats=[name for name in _TAKEN + _CONVERTED if _is_supported(name)])
            what += f" of {_dimensions(image)}"
            if (
                image.format in _TAKEN
                and length <= _MOST_BYTES
                and max(image.size) <= _LONGEST_SIDE
                and _is_still(image)
            ):
                image.verify()  # finds a PNG that lacks only its end, but leaves `image` unusable
                Image.open(file, formats=_TAKEN).load()
                file.seek(0)
                return Outcome(f"{what}.", image=outcome.Image(Image.MIME[image.format], file.read(length)))
            return _show_copy(image, what)
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        return Outcome(f"{what} with too many pixels to show. Make a smaller copy.")
    except UnidentifiedImageError:
        return Outcome(f"{what} that is damaged, or of a kind that cannot be shown. Hexdump can look inside.")
    except (OSError, SyntaxError, ValueError, EOFError, IndexError) as error:
        return Outcome(f"{what}, but is damaged or cut short ({one_line(str(error))}). Hexdump can look inside.")


def _show_copy(image: Image.Image, what: str) -> Outcome:
    notes = [] if _is_still(image) else ["Only its first frame is shown."]
    pixels = image.width * image.height
    image.draft(None, (_LONGEST_SIDE, _LONGEST_SIDE))
    ImageOps.exif_transpose(image, in_place=True)
    kind = "JPEG" if image.format in ("JPEG", "MPO") else "PNG"
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value / 256)  # a plain conversion would clip it to white
    mode = "RGBA" if image.has_transparency_data else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    side = _LONGEST_SIDE
    while True:
        image.thumbnail((side, side))
        image.save(copy := io.BytesIO(), kind)
        if copy.tell() <= _MOST_BYTES:
            break
        side = max(image.size) * 2 // 3
    if image.width * image.height < pixels:
        notes.append(f"It is shown scaled down to {_dimensions(image)}. For detail, crop a copy with a script.")
    return Outcome(f"{what}.", notes=tuple(notes), image=outcome.Image(Image.MIME[kind], copy.getvalue()))


def _is_supported(name: str) -> bool:
    """Builds of Pillow differ in their decoders."""
    Image.init()
    return name in Image.OPEN


def _is_still(image: Image.Image) -> bool:
    return not getattr(image, "is_animated", False)


def _dimensions(image: Image.Image) -> str:
    return f"{image.width:,} by {image.height:,} pixels"
