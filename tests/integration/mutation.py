"""Seeded mutators for text, bytes and JSON data."""

import copy
import re

_TOKEN = re.compile(r"\w+|\s+|.", re.S)
_EDGE_CASE_TOKENS = [
    "0", "1", "-1", "3", "64", "255", "65536", "4294967296", "9" * 30, "9" * 5000, "0x", "1e999",
    "nan", "", " ", "\n", "\0", "é", "²", "٣", "ß", *"()[]{},:;.=-+*/%|\"'\\#@", "..", "**", "<<",
]  # fmt: skip
_EDGE_CASE_VALUES = [
    None, True, 0, -1, 1, 3, 0.5, 10**30, 10**400, 1e308, 1e-308, float("nan"), "", "x", "%n",
    "a b", '"', "\ud800", [], [[]], [0], ["x"], {}, {"x": None},
]  # fmt: skip


def mutate_text(rng, text):
    tokens = _TOKEN.findall(text)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        index, kind = rng.randrange(len(tokens)), rng.randrange(6)
        similar_tokens = [t for t in tokens if t[:1].isdigit() == tokens[index][:1].isdigit() and t.isalnum()]
        if kind < 2:
            tokens[index] = rng.choice(similar_tokens or tokens)
        elif kind < 4:
            tokens[index : index + kind - 2] = [rng.choice(_EDGE_CASE_TOKENS)]
        elif kind == 4:
            tokens[index : index + rng.choice([1, 5, len(tokens)])] = [""]
        else:
            lines = "".join(tokens).splitlines(keepends=True) or [""]
            lines.insert(rng.randrange(len(lines)), rng.choice(lines))
            tokens = _TOKEN.findall("".join(lines)) or [""]
    return "".join(tokens)


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        index = rng.randrange(len(data))
        data[index] = rng.choice([0, 1, 8, 0xFF, rng.randrange(256), data[index] ^ 1 << rng.randrange(8)])
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def _walk_entries(data):
    if isinstance(data, list | dict):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from _walk_entries(data[key])


def mutate_json(rng, data):
    data = copy.deepcopy(data)
    entries = list(_walk_entries(data))
    (container, key), (other, other_key) = rng.choice(entries), rng.choice(entries)
    if rng.random() < 0.1:
        del container[key]
    else:
        container[key] = copy.deepcopy(rng.choice([*_EDGE_CASE_VALUES, *[other[other_key]] * 8]))
    return data
