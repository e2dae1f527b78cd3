"""Options are fields of a dataclass. Their flags, help and Python keywords all come from `option`."""

import contextlib
import dataclasses
import functools
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, dataclass_transform

from gpufilt.errors import OptionError, choose
from gpufilt.messages import Message, mention

REQUIRED: Any = dataclasses.MISSING


class Context(NamedTuple):
    """Where words were written."""

    folder: Path  # to which the files that they name are relative
    warn: Callable[[str], None]

    def find(self, name: str) -> Path:
        """A file that words name: in their own folder or, if it is only there, in the working folder."""
        is_only_here = os.path.lexists(name) and not os.path.lexists(self.folder / name)
        return Path(name) if is_only_here else self.folder / name


Reader = Callable[[str, str, Context], Any]
"""From a word, and the flag that it follows, to the value that Python callers would pass."""


def text(word: str, flag: str, context: Context) -> str:
    return word


def number(word: str, flag: str, context: Context) -> int | float:
    """Whole numbers stay integers, because a float cannot hold every 64-bit one."""
    with contextlib.suppress(ValueError):
        if abs(whole := int(word)) <= 2**64:
            return whole
    try:
        return float(word)
    except ValueError:
        raise OptionError(_not_a_number(word, flag), "Write it as in 200 or 0.5") from None


def _not_a_number(value: Any, flag: str) -> Message:
    return Message("{flag} must be a number, not {value!r}", flag=mention(flag), value=value)


@dataclasses.dataclass(frozen=True)
class Option:
    default: Any
    value: str  # how help shows it; empty for a switch
    help: str  # a `Message`, if it mentions another option
    read: Reader = text
    choices: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()  # by default the keyword, with hyphens
    group: str = ""  # its heading in the help
    positional: bool = False  # in Python
    per_channel: bool = False  # it can be measured, or have one value for each channel
    changes_voxels: bool = False  # though it is an option of the job, so that a history records it
    repeated: bool = False  # it may be given several times, and its value is the tuple of what was read
    suggest: Callable[[], Iterable[str]] = tuple  # values for a shell to offer, beside those in `value`
    keyword: str = ""

    @property
    def flag(self) -> str:
        return self.flags[-1]

    @property
    def described(self) -> str:
        if self.default is REQUIRED:
            return Message("{help} Required.", help=self.help)
        if not self.value or self.repeated or self.default is None:
            return self.help
        return Message("{help} Default: {default}.", help=self.help, default=self.default)

    def suggestions(self) -> list[str]:
        """What a shell's completion offers. In `value`, small letters are meant as they stand."""
        literal = [word for word in self.value.split("|") if word.islower()]
        return list(dict.fromkeys([*self.choices, *literal, *self.suggest()]))


Words = Mapping[Option, tuple[str, ...]]
"""What was written for each option that is given: one word, none for a switch, or several if it repeats."""


@dataclass_transform(frozen_default=True, eq_default=False, kw_only_default=True)
class Declared:
    """Its subclasses are dataclasses, whose fields are options."""

    options: ClassVar[tuple[Option, ...]]  # with the ones under no heading first

    def __init_subclass__(cls) -> None:
        declare = dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
        fields = dataclasses.fields(declare(cls))  # type: ignore[arg-type]
        cls.options = tuple(sorted(map(_declared, fields), key=lambda each: bool(each.group)))

    def __post_init__(self) -> None:
        for each in self.options:
            value = getattr(self, each.keyword)
            if each.choices and not (value is None is each.default):
                choose(value, each.choices, mention(each.flag))

    def __reduce__(self) -> tuple[object, ...]:
        """Only the options travel to another process. What was worked out from them may not be able to."""
        values = {each.keyword: getattr(self, each.keyword) for each in self.options}
        return functools.partial(type(self), **values), ()


def _declared(field: dataclasses.Field[Any]) -> Option:
    flags = field.metadata["option"].flags or (f"--{field.name.replace('_', '-')}",)
    return dataclasses.replace(field.metadata["option"], keyword=field.name, flags=flags)


def option(default: Any, value: str, help: str, **details: Any) -> Any:
    return dataclasses.field(default=default, metadata={"option": Option(default, value, help, **details)})


def switch(help: str, **details: Any) -> Any:
    return option(False, "", help, **details)


def choice(default: str | None, choices: str, help: str, **details: Any) -> Any:
    """An option whose value is one of `choices`, which are written as in "zero|keep"."""
    return option(default, choices, help, choices=tuple(choices.split("|")), **details)


def real(value: Any, flag: str) -> Any:
    if not isinstance(value, numbers.Real):
        raise OptionError(_not_a_number(value, flag))
    return value


def count(value: Any, flag: str) -> int:
    if not isinstance(value, numbers.Integral) or value < 1:
        cause = Message("{flag} cannot be {value!r}", flag=mention(flag), value=value)
        raise OptionError(cause, "Use a whole number, 1 or more")
    return int(value)


def build(owner: Any, given: Words, context: Context) -> Any:
    """An instance of a dataclass, from the words for its options."""
    values = {}
    for each in owner.options:
        if each in given:
            values[each.keyword] = _read(each, given[each], context)
        elif each.default is REQUIRED:
            raise OptionError(f"{each.flag} is missing", f"Add {each.flag} {each.value}")
    return owner(**values)


def _read(option: Option, words: tuple[str, ...], context: Context) -> Any:
    if not option.value:
        return True
    values = tuple(option.read(word, option.flag, context) for word in words)
    return values if option.repeated else values[-1]
