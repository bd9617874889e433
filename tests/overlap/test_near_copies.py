import itertools

import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from tests.overlap.reference import prose
from transforms.overlap.bands import TEMPLATED, BandRows, _still_needed, find_near_copies
from transforms.overlap.letters import letters
from transforms.overlap.minhash import MINIMA_BYTES, SIGNATURE_BYTES, similar, sketch_texts
from transforms.overlap.screen import POSTING, ValidationScreen


def near(lefts, rights):
    left, right = sketch_texts(lefts), sketch_texts(rights)
    return similar(left.signatures, right.signatures) & (left.keys == right.keys).any(axis=1)


def random_signatures(count, seed=0):
    minima = np.random.default_rng(seed).integers(0, 256, (count, MINIMA_BYTES), np.uint8)
    return np.pad(minima, ((0, 0), (0, SIGNATURE_BYTES - MINIMA_BYTES)))


def originals(keys, signatures, cuts=()):
    rows = BandRows(np.array(keys, np.uint64), np.arange(len(keys)), signatures)
    parts = (rows.take(slice(start, stop)) for start, stop in itertools.pairwise([0, *sorted(cuts), len(keys)]))
    findings = [each for part in find_near_copies(parts) for each in zip(*(c.tolist() for c in part[1:]), strict=True)]
    lowest = {document: (kind, original) for document, kind, original in sorted(findings, reverse=True)}
    return {document: original for document, (kind, original) in lowest.items() if kind != TEMPLATED}


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("Good morning!", "good  MORNING", True),
        ("good morning", "morning good", False),
        ("a b c d", "a b c d e", False),
        ("a", "a a", False),
        ("😀😀", "😀😀", True),
        ("😀😀", "!!!", False),
        ("", "", True),
        ("", " ", False),
    ],
)
def test_short_texts_resemble_only_the_same_words(left, right, expected):
    assert near([left], [right]).tolist() == [expected]


@pytest.mark.parametrize(("grams", "pairs"), [(10, 1000), (30, 1000), (500, 200), (100_000, 2)])
def test_nine_tenths_pass_and_a_half_does_not(grams, pairs):
    def texts(size):
        return [prose(2 * grams * pair, 2 * grams * pair + size + 4) for pair in range(pairs)]

    whole = texts(grams)
    assert near(whole, texts(grams * 9 // 10)).mean() >= 0.995
    assert not near(whole, texts(grams // 2)).any()


def test_sketches_are_stored_format():
    signatures, keys = sketch_texts([prose(0, 50), "两个", "?"])
    assert xxhash.xxh3_64_hexdigest(signatures[:, :64].tobytes() + keys.astype("<u8").tobytes()) == "91a06f8835e8ed13"


@given(st.lists(st.lists(st.sampled_from(["a", "b", "é", "中", "." * 70]), max_size=40).map(" ".join), max_size=5))
def test_a_sketch_depends_on_nothing_but_its_text(texts):
    alone = [sketch_texts([text]) for text in texts]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("transforms.overlap.words.BLOCK", 64)
        together = sketch_texts(texts)
    assert together.signatures[:, :64].tolist() == [sketch.signatures[0, :64].tolist() for sketch in alone]
    assert together.keys.tolist() == [sketch.keys[0].tolist() for sketch in alone]


@given(st.permutations(range(128)), st.sampled_from([0, 24, 25, 128]), st.integers(1, 15))
def test_signatures_may_differ_in_24_values(order, count, bits):
    nibbles = np.zeros(128, np.uint8)
    nibbles[order[:count]] = bits
    left = random_signatures(1)[:, :MINIMA_BYTES]
    assert similar(left, left ^ (nibbles[::2] << 4 | nibbles[1::2])).tolist() == [count <= 24]


def test_a_row_needs_an_earlier_one_of_its_key_that_is_itself_similar():
    signatures = np.zeros((5, SIGNATURE_BYTES), np.uint8)
    signatures[1, :10] = signatures[2, :20] = signatures[3, 30:64] = 0xFF
    assert originals([7, 7, 7, 7, 8], signatures) == {1: 0, 2: 1}


@pytest.mark.long
@given(st.integers(0, 1000), st.lists(st.integers(0, 120), max_size=6), st.sampled_from([2, 16]))
def test_rows_equal_the_reference_wherever_they_are_cut(seed, cuts, bits):
    random = np.random.default_rng(seed)
    keys = np.sort(random.choice(4, 120, p=[0.02, 0.7, 0.08, 0.2]))
    signatures = random_signatures(12, seed)[random.integers(0, 12, 120)]
    signatures[random.random(signatures.shape) < 0.1] = 0
    slots = [[value * 0x9E3779B1 % 2**32 >> 32 - bits for value in row] for row in signatures.view("<u4").tolist()]
    expected = {}
    for row in range(120):
        before = [other for other in range(row) if keys[other] == keys[row]]
        latest = [[other for other in before if slots[other][table] == slots[row][table]][-1:] for table in range(16)]
        candidates = list(itertools.chain(before[:1], before[::-1][:4], *latest))
        for other in itertools.compress(candidates, similar(signatures[candidates], signatures[[row]])):
            expected.setdefault(row, other)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("transforms.overlap.bands._SLOT_BITS", bits)
        assert originals(keys, signatures, cuts) == expected


def test_near_copies_are_found_among_files_that_share_only_a_licence():
    files = [f"{prose(0, 60)} {prose(100 * number, 100 * number + 40)}" for number in range(1, 3001)]
    signatures = sketch_texts(files + [f"{text} and so on" for text in files[:3000:100]]).signatures
    assert originals([1] * 3030, signatures, [1000, 3010]) == {3000 + number: 100 * number for number in range(30)}


def test_a_page_with_very_many_variants_carries_little():
    signatures = np.repeat(random_signatures(1), 300_000, axis=0)
    signatures[:, 5] = np.arange(300_000) % 256
    rows = BandRows(np.zeros(300_000, np.uint64), np.arange(300_000), signatures)
    found = list(find_near_copies(iter([rows])))
    assert np.array_equal(np.concatenate([each.documents for each in found]), np.arange(1, 300_000))
    assert not any(each.originals.any() for each in found)
    assert len(_still_needed(rows).keys) < 300


@given(st.lists(st.integers(0, 102), max_size=6))
def test_a_template_is_seen_wherever_the_rows_are_cut(cuts):
    rows = [f"{prose(0, 200)} {prose(1000 + 10 * number, 1008 + 10 * number)}" for number in range(100)]
    signatures = sketch_texts([*rows, rows[3].upper(), f"{rows[70]} more"]).signatures
    assert originals([1] * 102, signatures, cuts) == {100: 3, 101: 70}


@given(st.lists(st.integers(0, 11), max_size=4))
def test_a_template_of_few_rows_is_seen_wherever_they_are_cut(cuts):
    rows = [f"{prose(0, 300)} {prose(1000 + 30 * number, 1025 + 30 * number)}" for number in range(10)]
    assert originals([1] * 11, sketch_texts([*rows, rows[3].upper()]).signatures, cuts) == {10: 3}


@given(st.lists(st.text("aZ9 ,é日\0", max_size=9), max_size=6))
def test_the_letters_of_many_texts_are_those_of_each(texts):
    texts = [*texts, "a, b" * 20_000, *texts]
    joined, bounds = letters(texts)
    assert [joined[start:stop] for start, stop in itertools.pairwise(bounds)] == [
        b"".join(letters([character])[0] for character in text) if len(text) < 10 else letters(["AB"])[0] * 20_000
        for text in texts
    ]


@given(st.lists(st.integers(0, 9) | st.integers(0, 2**64 - 1), max_size=20), st.integers(0, 20))
def test_a_fingerprint_is_looked_up_as_by_a_binary_search(values, known):
    postings, prints = np.zeros(len(values[:known]), POSTING), np.array(values, np.uint64)
    postings["print"] = np.sort(prints[:known])
    assert (
        ValidationScreen(postings)._numbers(prints).tolist() == np.unique(prints[:known]).searchsorted(prints).tolist()
    )
