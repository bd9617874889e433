from corpusio.batches.batch import Batch
from transforms.steps.base import through
from transforms.steps.quality.words import Words

PROSE = """\
The river rose overnight, and by morning the lower road was closed to all traffic.
Farmers moved their sheep to the high fields before the water reached the barns.
Nobody in the village could remember a wetter spring than this one.
Engineers from the county have promised a new bridge within two years.
Until then, children will cross by boat with their teachers."""


def outcomes(steps, texts):
    """For each text, the reason for which it is left out, or else None and what it has become."""
    batch = through(steps, Batch({"text": list(texts), "row": list(range(len(texts)))}))
    found = {row: (None, text) for row, text in zip(batch["row"], batch["text"], strict=True)}
    found |= {row: (reason, None) for reason, lost in batch.dropped for row in lost["row"]}
    return [found[row] for row in range(len(texts))]


def words_of(text):
    words = Words([text])
    first = words.characters.bounds[0]
    return [text[start:end] for start, end in zip(words.starts - first, words.ends - first, strict=True)]
