"""Texts to measure a quantized model's accuracy on. They need no labels: the float32 model is the reference."""

from __future__ import annotations

import random
from pathlib import Path
from pydoc_data.topics import topics

_SUBJECTS = (
    "the film", "her second novel", "this little restaurant", "the final season", "our hotel room", "the new phone",
    "last night's concert", "the documentary", "his performance as the king", "the museum's winter exhibition",
    "the sequel", "this translation", "the train ride along the coast", "the software update", "their debut album",
)  # fmt: skip
_OPINIONS = (
    "is a quiet triumph", "made me laugh until it hurt", "is warm, clever and beautifully made", "exceeded every hope",
    "never puts a foot wrong", "is better than it has any right to be", "stays with you for days", "is not bad at all",
    "rewards your patience", "has real charm", "is a tedious mess", "left me cold", "falls apart within minutes",
    "is a waste of a fine idea", "could not be duller", "feels cheap and hurried", "is hardly worth the price",
    "tries far too hard", "promises more than it gives", "gave me a headache", "is more or less what I expected",
    "takes its time", "will divide opinion", "is very long", "has its moments", "is strange from start to finish",
    "looks expensive", "does the job", "reminded me of my childhood", "is unlike anything else this year",
)  # fmt: skip
_TEMPLATES = (
    "{a} {b}.",
    "Frankly, {a} {b}!",
    "{a} {b}, but it {c}.",
    "Although {a} {b}, in the end it {c}.",
    "My sister says that {a} {b}; to me it {c}.",
    "I doubt that {a} {b}.",
    "After two weeks of rain and one missed flight I can report that {a} {b}, and that {d} {c}.",
    "Who would have thought that {a} {b}?",
)


def reviews(count: int) -> list[str]:
    """Distinct sentences, from model-written parts. Many are mixed or neutral, so that a label can easily flip."""
    draw = random.Random(0)
    sentences: dict[str, None] = {}
    while len(sentences) < count:
        (a, d), (b, c) = draw.sample(_SUBJECTS, 2), draw.sample(_OPINIONS, 2)
        sentences[draw.choice(_TEMPLATES).format(a=a, b=b, c=c, d=d)] = None
    return list(sentences)


def prose() -> str:
    """Chapters of the Python language reference, which every Python comes with."""
    return "\n".join(chapter for _, chapter in sorted(topics.items()))[:60_000]


def licences() -> str:
    """Text of another kind, to calibrate on. Debian keeps these."""
    return "".join(path.read_text() for path in sorted(Path("/usr/share/common-licenses").glob("[AM]*")))
