"""Seeded text in several scripts, with what is awkward to split. Checksums are pinned on it: never change it."""

import random

ALPHABETS = {
    "latin": "etaoinshrdlué'",
    "cyrillic": "оеаинтсрвлй",
    "arabic": "اليمونرت\u064e\u0651",
    "hindi": "करनसमत\u093e\u093f\u094d\u093c",
    "thai": "านรกอเม\u0e48\u0e31",
    "chinese": "的一是不了人我在，。",
    "jamo": "\u1100\u1102\u1161\u1175\u11a8한국",
    "code": "(){};=_ \t\n01xy",
    "emoji": "😀👍🏽\u200d❤\ufe0f",
    "new letters": "ab1!\u088f\ua7ce\U00033479\U00011de0\U00010d4a\u1c89",
    "marks": "ae\u0301\u0323\u0897\u1df6\U00011382\U000113c9\u212b",
    "spaces": "a \0\r\n\x1c\x85\xa0\u2028\u3000\ufeff",
}
ODD = ["<|eos|>", "<|endoftext|>", "'s", "I'LL", "2024", "3.14", " " * 300, "ab" * 200, "汉字" * 300, "\n\n"]


def writing(count, seed=0, scripts=tuple(ALPHABETS), longest=60):
    chance = random.Random(seed)

    def word(alphabet):
        odd = chance.random() < 0.02
        return chance.choice(ODD) if odd else "".join(chance.choices(alphabet, k=chance.randint(1, 7)))

    alphabets = [ALPHABETS[chance.choice(scripts)] for _ in range(count)]
    return [" ".join(word(alphabet) for _ in range(chance.randint(1, longest))) for alphabet in alphabets]
