import itertools
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.overlap.reference import hashes, prose, split
from transforms.overlap.ngrams import hash_ngrams, sliding
from transforms.overlap.repertoire import assigned_points
from transforms.overlap.words import BLOCK, hash_words, locate_word

AWKWARD = "aAb1 _-\n\0ßẞİıΣςéeǅﬁ½™…´≠中文かがｶﾞ한\u1112\u1161\u11abกำี่कि़्ᾳĀ𐐀𠀀😀\u0301\u0323\u0345\xad\ufe0f\ud800"
TEXTS = st.lists(st.text(st.sampled_from(AWKWARD), max_size=30) | st.text("abAB ", max_size=40), max_size=6)


def assert_same_words(texts):
    pairs = set()
    for found, text in zip(hashes(texts), texts, strict=True):
        pairs.update(zip(found, split(text), strict=True))
    assert len(pairs) == len({hashed for hashed, _ in pairs}) == len({word for _, word in pairs})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't stop_me: 3.14!", "don t stop me 3 14"),
        ("STRASSE Straße ﬁne Ｗｉｄｅ x²", "strasse strasse fine wide x2"),
        ("Cafe\u0301 hy\xadphen a\u0301\u0323", "café hyphen a\u0323\u0301"),
        ("用Python写，ｶﾞ", "用 python 写 ガ"),
        ("हिन्दी भाषा।", "हिन्दी भाषा"),
        ("ที่นี่ok", "ที่ นี่ ok"),
        ("한국어 문장", "한국어 문장"),
        ("😀\ufe0f ≠ \u0301 ...", ""),
    ],
)
def test_words_are_folded_runs_or_unspaced_characters(text, words):
    assert [[hashed] for hashed in hashes([text])[0]] == hashes(words.split())


def test_marks_and_digits_tell_words_apart():
    assert len(set(hashes(["e é कि का ที่ ที 1 2"])[0])) == 8


def test_a_letter_newer_than_unicode_14_separates_on_every_python():
    assert hashes(["a\U00011f04b a\U0001ccd6b"]) == hashes(["a b a b"])


def test_hashes_are_stored_format():
    assert hashes(["Hello internationalisation 中𠀀"]) == [
        [0x97DDE803C6F6D225, 0xBE825CE20ADD4DBA, 0x3864DDE57408C130, 0xF1C3F4E8BCCE6D11]
    ]


@given(TEXTS)
def test_words_equal_the_reference(texts):
    assert_same_words(texts + [unicodedata.normalize("NFKC", text) for text in texts])


def test_every_character_equals_the_reference():
    assert_same_words([" ".join(f"a{chr(point)}b" for point in assigned_points())])


@given(TEXTS)
def test_cutting_long_texts_changes_nothing(texts):
    texts = [" ".join(texts), *texts, "中" * 300]
    expected = hashes(texts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("transforms.overlap.words.BLOCK", 41)
        assert hashes(texts) == expected


def test_a_text_with_no_break_is_cut_into_blocks():
    assert len(hashes(["a" * (2 * BLOCK + 1)])[0]) == 3


def test_patterns_that_defeat_polynomial_hashes_do_not_collide():
    morse = "".join("ab"[number.bit_count() % 2] for number in range(4096))
    twin = morse.translate(str.maketrans("ab", "ba"))
    blocks = ["".join(order) for order in itertools.product(["a" * 8, "b" * 8, "š" * 8], repeat=5)]
    assert_same_words([morse, twin, *blocks, *("a" * size for size in range(40))])

    runs = np.array(list(itertools.product(hashes(["a b"])[0], repeat=13)), np.uint64)
    assert len(set(sliding(runs.ravel(), 13)[::13].tolist())) == 2**13


def test_ngrams_stay_within_their_text():
    [words] = hash_words(["a b c d", "", "a b", "B, C, D"])
    grams, bounds = hash_ngrams(words, 3)
    assert bounds.tolist() == [0, 2, 2, 2, 3]
    assert grams[0] != grams[1] == grams[2]


def test_a_word_is_located_in_the_original_text():
    assert [locate_word("…ﬁne, Straße 中文", position) for position in range(5)] == [1, 6, 13, 14, 15]
    long = prose(0, 100_000)
    assert locate_word(long, 90_000) == long.index("w90000")
