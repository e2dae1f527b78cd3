"""A step as words, and as the filter that they make. Importing this loads neither NumPy nor Typer."""

import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpufilt import filters
from gpufilt.errors import located
from gpufilt.filters.shared.base import Filter
from gpufilt.filters.shared.files import files_in
from gpufilt.filters.shared.options import Context, Option, Words, build


class Written(NamedTuple):
    """A step whose words have been told apart, but not yet read."""

    name: str
    words: Words
    where: str = ""  # such as a recipe's line, for messages

    def read(self, context: Context) -> "Step":
        with located(self.where):
            step = build(filters.filter_named(self.name), self.words, context)
        # A file is recorded without its folder, whose name may be a patient's.
        files = {
            each: tuple(file.word(recorded_name(file.base_name)) for file in named)
            for each in self.words
            if (named := files_in(getattr(step, each.keyword)))
        }
        texts = {each: (text,) for each in self.words if isinstance(text := getattr(step, each.keyword), str)}
        return Step(step, self._replace(words={**self.words, **texts, **files}))

    def line(self, changes: Words | None = None) -> str:
        """As a recipe has it, with the options in their declared order and without defaults."""
        options = filters.filter_named(self.name).options
        return shlex.join([self.name, *spelled(options, without_defaults({**self.words, **(changes or {})}))])

    def as_given(self) -> str:
        """With any defaults that were spelled out."""
        return shlex.join([self.name, *spelled(self.words, self.words)])

    def __reduce__(self) -> tuple[object, ...]:
        """Options travel to another process by their keywords, since a copy of one is not equal to it."""
        by_keyword = {each.keyword: given for each, given in self.words.items()}
        return _from_keywords, (self.name, by_keyword, self.where)


def _from_keywords(name: str, words: dict[str, tuple[str, ...]], where: str) -> Written:
    options = {each.keyword: each for each in filters.filter_named(name).options}
    return Written(name, {options[keyword]: given for keyword, given in words.items()}, where)


class Step(NamedTuple):
    filter: Filter
    written: Written


def spelled(options: Iterable[Option], words: Words) -> Iterator[str]:
    """Those of the options that are given, as a command line has them."""
    for each in options:
        if each in words and not each.value:
            yield each.flag
        elif each in words:
            for word in words[each]:
                yield from (each.flag, word)


def recorded_name(base_name: str) -> str:
    """A file with no suffix, such as box3 or 100, must not be taken for a mask's name or a number."""
    return base_name if re.search(r"\.[A-Za-z]\w+$", base_name) else f"./{base_name}"


def without_defaults(words: Words) -> Words:
    return {each: given for each, given in words.items() if given != (str(each.default),)}
