import random

from catalog.editing.batches import independent_spans


def in_order(text, edits):
    for old, new in edits:
        if not 0 <= text.find(old) == text.rfind(old):
            return None
        text = text.replace(old, new)
    return text


def test_edits_placed_together_do_what_they_would_in_order():
    rng = random.Random(0)
    together = refused = 0
    for _ in range(3000):
        text = "".join(rng.choices("abcé.\n", k=30))
        starts = rng.sample(range(0, 30, 3), 3)
        edits = [(text[at : at + rng.randint(2, 4)], "".join(rng.choices("abc", k=rng.randrange(4)))) for at in starts]
        text = "-" * rng.choice([0, 4080]) + text  # across the edge of a block
        expected = in_order(text, edits)
        refused += expected is None
        if spans := independent_spans(text, edits):
            together += 1
            for start, end, new in reversed(spans):
                text = text[:start] + new + text[end:]
            assert text == expected, edits
    assert together > 500 and refused > 500


def test_many_edits_keep_their_order_their_errors_and_the_line_endings(here):
    before = "".join(f"é {number};\r\n" for number in range(100)).encode()
    edits = [{"old": f"é {number};\n", "new": f"è {number}\nmore\n"} for number in reversed(range(100))]
    after = before.replace(b";", b"\r\nmore").replace("é".encode(), "è".encode())
    here.add({"a": before, "b": before})
    assert "Edit 101 of 101" in here.refused("failed", "Edit", path="a", edits=[*edits, edits[0]])
    here.ok("Edit", path="a", edits=edits)
    here.ok("Edit", path="b", edits=[*edits, {"old": "è 99", "new": "last"}])
    assert (here["a"], here["b"]) == (after, after.replace("è 99".encode(), b"last"))
