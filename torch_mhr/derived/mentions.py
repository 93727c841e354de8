"""Which entities' names occur in which descriptions, and in which other names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations

from torch_mhr.derived.content import Content
from torch_mhr.derived.words import MOST_CHARACTERS, Words, as_written, words

_LONGEST_NAME, _MOST_NAMESAKES = 8, 12  # words; entities
_MOST_RARE, _MOST_COMMON = 6, 3  # names that one description links to
_COMMON_SHARE, _FEWEST_COMMON = 1 / 40, 50  # of the descriptions
_SHORTEST_COMMON = 4  # letters: "in" and "a" are some entity's name in any large graph
_CONTEXTS = 8
_QUALIFIED = re.compile(r"(.{3,}?)(?: \(.*\)|, .*)")

FIRST, SECOND, LATER, COMMON = "mentions first", "mentions second", "mentions", "mentions often"
SAME_NAME, NAME_END, IN_NAME = "has the name of", "has a name ending in", "has a name with"

Pairs = dict[str, list[int]]
"""For each relation, a head and its tail, then the next head and tail, and so on."""


def _spellings(name: str) -> list[Words]:
    """A name's words; and those of "Paris" too, for "Paris (Texas)" or "Paris, Texas"."""
    match = _QUALIFIED.fullmatch(name[:MOST_CHARACTERS])
    return [words(name), *([words(match[1])] if match else [])]


class _Names:
    def __init__(self, content: Content) -> None:
        owners: dict[Words, list[int]] = defaultdict(list)
        for entity in range(content.size):
            for name in dict.fromkeys(_spellings(content.name(entity))):
                owners[name].append(entity)
        self.owners = {
            name: own
            for name, own in owners.items()
            if 0 < len(name) <= _LONGEST_NAME and len(own) <= _MOST_NAMESAKES
        }
        self.starts = {name[:end] for name in self.owners for end in range(1, len(name) + 1)}

    def within(self, text: Words) -> Iterator[tuple[int, Words]]:
        """Where each name occurs, from left to right, and longer ones first."""
        for at in range(len(text)):
            end = at
            while end < len(text) and text[at : end + 1] in self.starts:
                end += 1
            for stop in range(end, at, -1):
                if text[at:stop] in self.owners:
                    yield at, text[at:stop]


def after(word: str) -> str:
    return f"mentions after {word!r}"


def relations(contexts: list[str]) -> list[str]:
    return [FIRST, SECOND, LATER, COMMON, *map(after, contexts), SAME_NAME, NAME_END, IN_NAME]


def find(content: Content, contexts: list[str] | None = None) -> tuple[Pairs, list[str]]:
    """The edges, and the `contexts`: the commonest words before a mention, unless they are given.

    A mention's place and the word before it tell much of how two things are related: "a *dog*
    with..." and "...of the *hand*". So each gets a relation of its own.
    """
    names, pairs = _Names(content), defaultdict[str, list[int]](list)
    found = []
    for entity, text in enumerate(content.description_words):
        before = {name: text[at - 1] if at else "" for at, name in [*names.within(text)][::-1]}
        before.pop(content.name_words[entity], None)
        found.append(dict(reversed(before.items())))
    uses = Counter(name for own in found for name in own)
    limit = max(_COMMON_SHARE * sum(map(bool, content.description_words)), _FEWEST_COMMON)
    if contexts is None:
        seen = Counter(word for own in found for name, word in own.items() if uses[name] <= limit)
        contexts = [w for w, n in seen.most_common(_CONTEXTS + 1) if w and n >= _FEWEST_COMMON]

    def link(relation: str, entity: int, name: Words) -> None:
        for other in names.owners[name]:
            pairs[relation] += (entity, other) * (other != entity)

    for entity, own in enumerate(found):
        rare = [name for name in own if uses[name] <= limit]
        for place, name in enumerate(rare[:_MOST_RARE]):
            plain = (FIRST, SECOND, LATER)[min(place, 2)]
            link(after(own[name]) if place and own[name] in contexts else plain, entity, name)
        common = [n for n in own if uses[n] > limit and len("".join(n)) >= _SHORTEST_COMMON]
        for name in common[:_MOST_COMMON]:
            link(COMMON, entity, name)
        whole = content.name_words[entity]
        parts = [(at, name) for at, name in names.within(whole) if name != whole]
        for at, name in sorted(parts, key=lambda part: -len(part[1]))[:_MOST_COMMON]:
            link(NAME_END if at + len(name) == len(whole) else IN_NAME, entity, name)
    for namesakes in names.owners.values():
        pairs[SAME_NAME] += [end for pair in combinations(namesakes, 2) for end in pair]
    return pairs, contexts


def quote(content: Content, relation: str, head: int, tail: int) -> str | None:
    """The words of `head` that name `tail`, with a few around them."""
    in_name = relation in (SAME_NAME, NAME_END, IN_NAME)
    text = content.name(head) if in_name else content.description(head)
    found = (as_written(text, name, around=3) for name in _spellings(content.name(tail)))
    return next(filter(None, found), None)
