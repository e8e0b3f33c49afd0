"""Holds every public name, signature and flag. Run this file to rewrite the snapshot."""

import difflib
import inspect
import re
import sys
import types
import typing
from dataclasses import fields
from functools import cached_property
from importlib import import_module
from pathlib import Path

import typer

import credibly as cb
from credibly.cli.app import app
from credibly.deep.methods.registry import METHODS as DEEP_METHODS
from credibly.methods.method import Method
from credibly.methods.registry import METHODS
from credibly.modeling.nodes.expressions import Node

SNAPSHOT = Path(__file__).with_name("public_api.txt")
OF_A_MODEL = {"tempered", "learning_rate"}
"""The other members of a model or a node are for methods and checks, and not for users."""


def is_ours(item):
    return getattr(item, "__module__", "").startswith("credibly")


def namespaces():
    source = Path(cb.__file__).parent
    for file in sorted([*source.glob("*.py"), *source.glob("*/*.py")]):
        if re.search(r"^__all__ =", file.read_text("utf-8"), re.MULTILINE):
            parts = file.relative_to(source.parent).with_suffix("").parts
            yield import_module(".".join(parts).removesuffix(".__init__"))


def arguments(function):
    """Without annotations, whose text changes with the libraries that they name."""
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def classes_in(hint, module):
    """Our classes that an annotation names, also as text."""
    if isinstance(hint, str):
        found = [getattr(sys.modules[module], name, None) for name in re.findall(r"\w+", hint)]
    else:
        found = [hint, *(x for part in typing.get_args(hint) for x in classes_in(part, module))]
    return [x for x in found if inspect.isclass(x) and is_ours(x)]


def returned_by(function):
    return classes_in(inspect.signature(function).return_annotation, function.__module__)


def members(kind):
    """Of each public member, its line and the classes that it gives."""
    found = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        documented = (inspect.cleandoc(base.__doc__ or "") + "\n\n").partition("Attributes:\n")[2]
        for names in re.findall(r"^    ([\w, ]+):", documented.partition("\n\n")[0], re.MULTILINE):
            found |= {name: (name, []) for name in names.split(", ")}
        for name, hint in inspect.get_annotations(base).items():
            found[name] = name, classes_in(hint, base.__module__)
        for name, member in vars(base).items():
            if isinstance(member, property | cached_property):
                found[name] = name, returned_by(getattr(member, "fget", None) or member.func)
            elif inspect.isroutine(member) and is_ours(bound := getattr(base, name)):
                found[name] = name + arguments(bound), returned_by(bound)
    is_model = hasattr(kind, "log_jacobian") or issubclass(kind, Node)
    shown = found.keys() & OF_A_MODEL if is_model else (name for name in found if name[0] != "_")
    return [found[name] for name in sorted(shown)]


def options(method):
    return [f"    {field.name}={getattr(method(), field.name)!r}" for field in fields(method)]


def library():
    exported, reached = {}, []
    for module in namespaces():
        for name in sorted(module.__all__):
            if not isinstance(item := getattr(module, name), types.ModuleType):
                exported[f"{module.__name__}.{name}"] = item
    for name, item in exported.items():
        if item in METHODS.values():
            yield f"{name}: the method {item.name!r}"
        elif inspect.isclass(item):
            yield f"class {name}{'' if issubclass(item, Exception) else arguments(item)}"
            for line, given in members(item):
                yield f"    {line}"
                reached += [(f"{name}.{line.partition('(')[0]}", kind) for kind in given]
        else:
            yield name + arguments(item)
            reached += [(name, kind) for kind in returned_by(item)]
    seen = {*exported.values(), Method}
    for source, kind in reached:  # which grows
        if kind not in seen:
            seen.add(kind)
            yield f"what {source} gives"
            for line, given in members(kind):
                yield f"    {line}"
                reached += [(f"{source}.{line.partition('(')[0]}", other) for other in given]


def methods():
    for entry, registry in (("fit", METHODS), ("deep.fit", DEEP_METHODS)):
        for name in sorted(registry):
            yield f"credibly.{entry} with the method {name!r}"
            yield from options(registry[name])


def commands():
    group = typer.main.get_command(app)
    for name, command in [("", group), *sorted(group.commands.items())]:
        yield f"$ credibly {name}".rstrip()
        for flag in command.params:
            words = " ".join(flag.opts + flag.secondary_opts)
            default = "required" if flag.required else f"default {flag.default!r}"
            yield f"    {words} ({default}{', repeatable' * flag.multiple})"


def described():
    return [*library(), *methods(), *commands()]


def test_the_public_names_and_signatures_are_those_of_the_snapshot():
    before = SNAPSHOT.read_text().splitlines()
    changes = "\n".join(difflib.unified_diff(before, described(), "snapshot", "now", lineterm=""))
    assert not changes, (
        f"The public interface has changed:\n{changes}\n\nA line that is gone or changed may break "
        "users' code, so keep the old form working. If the change is meant, run\n"
        "    python tests/test_public_api.py\nand commit tests/public_api.txt."
    )


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(described()) + "\n")
