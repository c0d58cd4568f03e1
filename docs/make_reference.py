"""Write commands.md and api.md from the parser and the docstrings: python docs/make_reference.py"""

import argparse
import dataclasses
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tfp_uq as uq
from tfp_uq.cli.parser import make_parser
from tfp_uq.policy.goals import Goals
from tfp_uq.training.recipes import Recipe

NOTICE = "<!-- Written by make_reference.py. Change the source, not this page. -->"


def option_table(actions: list[argparse.Action]) -> str:
    rows = ["| Argument | Meaning |", "|---|---|"]
    for action in actions:
        value = action.metavar or (" or ".join(action.choices) if action.choices else "")
        name = " ".join(filter(None, [", ".join(action.option_strings), value]))
        rows.append(f"| `{name}` | {escaped(action.help or '')} |")
    return "\n".join(rows)


def commands() -> Iterator[str]:
    yield "# Commands"
    yield "The exit status is 0, 1 for bad input, 2 for bad arguments, or 3 if some images could not be read."
    shared = {}
    for name, parser in make_parser()._subparsers._group_actions[0].choices.items():
        positional, optional, *groups = parser._action_groups
        yield from (f"## `{name}`", parser.description)
        yield option_table([*positional._group_actions, *optional._group_actions[1:]])
        if groups:
            links = (f"[{title}](#{title}-options)" for title in (group.title.split()[0] for group in groups))
            yield f"It also takes these options: {', '.join(links)}."
        yield escaped(parser.epilog or "").strip()
        shared = {group.title: group._group_actions for group in groups} | shared
    for title, actions in sorted(shared.items()):
        name, _, remark = title.partition(" ")
        yield f"## {name.capitalize()} options"
        yield from [remark.strip("()").capitalize() + "."] * bool(remark)
        yield option_table(actions)


def escaped(text: str) -> str:
    """Outside code spans, what Markdown would take for emphasis or HTML."""
    return re.sub(r"`[^`]*`|([*<])", lambda found: "\\" + found[1] if found[1] else found[0], text)


def documented(thing: Any) -> str:
    text = inspect.cleandoc(thing.__doc__ or "")
    text = re.sub(r"\n {8,}", " ", text)
    text = re.sub(r"^(Args|Attributes|Returns):\n", r"\1:\n\n", text, flags=re.MULTILINE)
    text = re.sub(r"^ {4}([\w, ]+): ", lambda found: f"- `{found[1]}`: ", text, flags=re.MULTILINE)
    return escaped(re.sub(r"^ {4}", "", text, flags=re.MULTILINE))


def signature(name: str, function: Any) -> str:
    given = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    return re.sub(r"<module '(\w+)'.*?>", r"\1", f"`{name}{inspect.Signature(given)}`").replace("<factory>", "...")


def entry(name: str, thing: Any) -> Iterator[str]:
    yield f"### `{name}`"
    is_class = inspect.isclass(thing)
    function = thing.__init__ if is_class else thing
    if getattr(function, "__module__", "").startswith("tfp_uq"):
        yield signature(thing.__name__, function)
    yield documented(thing)
    members = []
    ours = [base for base in thing.__mro__ if base.__module__.startswith("tfp_uq")] if is_class else []
    for member, value in {name: value for base in reversed(ours) for name, value in vars(base).items()}.items():
        value = getattr(value, "fget", None) or getattr(value, "func", None) or getattr(thing, member, None)
        is_hook = any(hasattr(base, member) for base in thing.__mro__ if base not in ours)  # Keras documents its own
        is_internal = member.startswith("_") or (member not in vars(thing) and not value.__doc__)
        if not is_internal and not is_hook and inspect.isroutine(value):
            heading = signature(member, value) if callable(getattr(thing, member)) else f"`{member}`"
            members.append(
                f"- {heading}: {documented(value)}".removesuffix(": ").replace("\n", "\n  ").replace("\n  \n", "\n\n")
            )
    yield from ("Methods and properties:", "\n".join(members)) if members else ()


def api() -> Iterator[str]:
    yield from ("# Python API", "After `import tfp_uq as uq`. Any name that is not here is private.", "## `uq`")
    found = {name: getattr(uq, name) for name in uq.__all__}
    for name, thing in found.items():
        yield from () if inspect.ismodule(thing) else entry(f"uq.{name}", thing)
    for title, kind in (("Training settings", Recipe), ("Referral goals", Goals)):
        fields = (field for field in dataclasses.fields(kind) if field.default is not dataclasses.MISSING)
        defaults = ", ".join(f"`{field.name}={field.default!r}`" for field in fields)
        yield from (f"### {title}", f"Keyword arguments, with their defaults: {defaults}.")
        yield documented(kind).replace("Attributes:\n\n", "")
    for name, module in found.items():
        if inspect.ismodule(module):
            yield from (f"## `uq.{name}`", documented(module))
            for member in module.__all__:
                yield from entry(f"uq.{name}.{member}", getattr(module, member))


def pages() -> dict[str, str]:
    written = {"commands.md": commands(), "api.md": api()}
    return {name: "\n\n".join(filter(None, [NOTICE, *parts])) + "\n" for name, parts in written.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
