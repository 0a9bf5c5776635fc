"""What programs can be written against. Run this file to add new names to the released listings.

A listing has a line for each name. After the name comes its signature, or else its traits: words
that must stay true of it, such as a flag's default or each of its choices.
"""

import argparse
import ast
import enum
import importlib
import inspect
import json
import pkgutil
import re
import sys
import textwrap
import typing
from inspect import Parameter
from pathlib import Path

import pytest

RELEASED = Path(__file__).with_name("released")

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# Operators and protocols count. These are machinery, which differs among Pythons.
_MACHINERY = re.compile(
    r"__(init|new|post_init|init_subclass|subclasshook|class_getitem|repr|dir|del|hash|replace"
    r"|(get|set|del)attr|[gs]etstate|getnewargs|reduce|reduce_ex|annotate|annotate_func)__"
)


class _Text(str):
    __repr__ = str.__str__


class Inherited(str):
    """Checked if it was released, but listed only under the public class that defines it."""


def _is_literal(value):
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, float, str)


def _signature(function, skip=0):
    """Without annotations, whose text differs among Pythons."""
    parameters = list(inspect.signature(function).parameters.values())
    if skip and parameters and parameters[0].kind in _POSITIONAL:
        del parameters[0]
    for i, each in enumerate(parameters):
        plain = each.default is each.empty or _is_literal(each.default)
        default = each.default if plain else _Text("...")
        parameters[i] = each.replace(annotation=each.empty, default=default)
    return str(inspect.Signature(parameters))


def _is_from(package, value):
    return str(getattr(value, "__module__", "")).partition(".")[0] == package


def _attributes(cls):
    """Those that it declares, or that its methods assign to `self`."""
    yield from inspect.get_annotations(cls)
    for function in filter(inspect.isfunction, vars(cls).values()):
        if Path(inspect.unwrap(function).__code__.co_filename).is_file():
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
                match node:
                    case ast.Attribute(ast.Name("self"), name, ast.Store()):
                        yield name


def _members(cls):
    found = {name: "" for name in _attributes(cls) if not name.startswith("_")}
    for name, value in vars(cls).items():
        is_method = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)
        if name.startswith("_") and name != "__call__":
            if is_method and re.fullmatch(r"__\w+__", name) and not _MACHINERY.fullmatch(name):
                found[name] = ""
        elif is_method:
            found[name] = _signature(getattr(cls, name), skip=inspect.isfunction(value))
        else:
            found[name] = "settable" if isinstance(value, property) and value.fset else ""
    return found


def python_names(*modules):
    """All in each module's `__all__`, with the members of its classes."""
    package = modules[0].__name__.partition(".")[0]
    values = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    homes = {value: name for name, value in reversed(values.items()) if inspect.isclass(value)}
    members = {
        base: _members(base)
        for base in {base for cls in homes for base in cls.__mro__ if _is_from(package, base)}
    }
    found = {}
    for name, value in values.items():
        is_ours = callable(value) and _is_from(package, value)
        found[name] = _signature(value) if is_ours else ""
        if not (is_ours and inspect.isclass(value)):
            continue
        bases = [
            base for base in value.__mro__[1:] if base in homes or base.__module__ == "builtins"
        ]
        found[f"{name}.__mro__"] = " ".join(homes.get(b, b.__name__) for b in bases[:-1])
        if not found[f"{name}.__mro__"]:
            del found[f"{name}.__mro__"]
        for owner in reversed(value.__mro__):
            is_inherited = any(owner in base.__mro__ for base in bases)
            for member, text in members.get(owner, {}).items():
                found[f"{name}.{member}"] = Inherited(text) if is_inherited else text
    return found


def _public_modules(module):
    yield module
    for each in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not each.name.startswith("_"):
            yield from _public_modules(importlib.import_module(f"{module.__name__}.{each.name}"))


def _traits(*, takes_value, required=False, many=False, default=None, choices=None, variable=None):
    words = ["value" if takes_value else "switch"]
    words += ["required"] * required + ["many"] * many
    if takes_value and default is not None and isinstance(default, int | float | str | Path):
        text = json.dumps(default, default=str).replace(" ", r"\u0020")
        words.append(f"default={text}")
    words += [f"choice={choice}" for choice in choices or ()]
    return " ".join([*words, f"${variable}"] if variable else words)


def argparse_names(name, parser):
    found, position = {name: ""}, 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, command in action.choices.items():
                found |= argparse_names(f"{name} {word}", command)
        elif not isinstance(action, argparse._HelpAction):
            position += not action.option_strings
            traits = _traits(
                takes_value=action.nargs != 0,
                required=action.required and action.nargs != "*",
                many=action.nargs in ("*", "+") or isinstance(action, argparse._AppendAction),
                default=action.default,
                choices=action.choices,
            )
            found |= {
                f"{name} {flag}": traits for flag in action.option_strings or [f"#{position}"]
            }
    return found


def _choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        yield from typing.get_args(annotation)
    elif isinstance(annotation, enum.EnumType):
        yield from (member.value for member in annotation)
    else:
        for inner in typing.get_args(annotation):
            yield from _choices(inner)


def _typer_names(name, command):
    found, position = {name: ""}, 0
    for each in command.params:
        is_option = each.param_type_name == "option"
        position += not is_option
        traits = _traits(
            takes_value=not (is_option and each.is_flag),
            required=each.required,
            many=each.multiple or each.nargs == -1,
            default=each.default,
            choices=list(_choices(typing.get_type_hints(command.callback).get(each.name))),
            variable=each.envvar,
        )
        flags = [*each.opts, *each.secondary_opts] if is_option else [f"#{position}"]
        found |= {f"{name} {flag}": traits for flag in flags}
    for word, inner in getattr(command, "commands", {}).items():
        found |= _typer_names(f"{name} {word}", inner)
    return found


def ferrule():
    import ferrule
    from ferrule._cli import _parser

    return python_names(*_public_modules(ferrule)) | argparse_names("ferrule", _parser())


def pytest_leeway():
    import pytest_leeway
    from pytest_leeway import _plugin, _settings

    found, options = python_names(pytest_leeway), argparse.ArgumentParser()

    class Parser:
        addoption = options.add_argument

        def getgroup(self, *_):
            return self

        def addini(self, name, _, type, default):
            found[f"[pytest] {name}"] = type

    _plugin.pytest_addoption(Parser())
    found |= {f"pytest.mark.leeway {name}": "" for name in _settings._MARKER_ARGUMENTS}
    fixture = type(pytest.fixture(lambda: None))
    found |= {f"fixture {k}": "" for k, v in vars(_plugin).items() if isinstance(v, fixture)}
    return found | argparse_names("pytest", options)


def wainwright():
    import typer.main

    from wainwright import cli, nox
    from wainwright.bot.webhooks import make_app

    found = python_names(nox) | _typer_names("wainwright", typer.main.get_command(cli.app))
    for route in make_app(b"", None).routes:
        # A client never sees what a part of the path is called.
        found["route " + re.sub(r"\{\w+:?", "{", route.path)] = " ".join(sorted(route.methods))
    return found


SURFACES = {"ferrule": ferrule, "pytest-leeway": pytest_leeway, "wainwright": wainwright}


def _parameters(signature):
    scope = {"inf": float("inf")}
    exec(f"def function{signature}: pass", scope)
    return list(inspect.signature(scope["function"]).parameters.values())


def _takes_every_call(old, new):
    """Whether signature `new` takes each call that `old` took, with the same meaning."""
    unmatched = dict(enumerate(_parameters(new)))
    for position, was in enumerate(_parameters(old)):
        if was.kind in _POSITIONAL:
            places = [position] if position in unmatched else []
        elif was.kind in _VARIADIC:
            places = [i for i, each in unmatched.items() if each.kind == was.kind]
        else:
            places = [i for i, each in unmatched.items() if each.name == was.name]
        if not places:
            return False
        now = unmatched.pop(places[0])
        if (
            (was.kind in _POSITIONAL and now.kind not in _POSITIONAL)
            or (was.kind in _NAMED and (now.kind not in _NAMED or now.name != was.name))
            or (was.kind == was.VAR_POSITIONAL and places[0] != position)
            or (was.default is not was.empty and now.default != was.default)
        ):
            return False
    return all(p.default is not p.empty or p.kind in _VARIADIC for p in unmatched.values())


def _still_holds(old, new):
    if old.startswith("("):
        return new.startswith("(") and (old == new or _takes_every_call(old, new))
    before, now = set(old.split()), set(new.split())
    return before - now <= {"required"} and "required" not in now - before


def breaks(released, current):
    """Each way in which a program that was written against `released` could now fail."""
    found = []
    for name, old in released.items():
        if name not in current:
            found.append(f"{name} is gone")
        elif not _still_holds(old, current[name]):
            found.append(f"{name} was `{old}` and is now `{current[name]}`")
    for name in sorted(current.keys() - released.keys()):
        if name.rpartition(" ")[0] in released and "required" in current[name].split():
            found.append(f"{name} is new, and required")
    return found


def read(distribution):
    lines = (RELEASED / f"{distribution}.txt").read_text(encoding="utf-8").splitlines()
    return {name: text for name, _, text in (line.partition(": ") for line in lines)}


def _record(distribution):
    released, current = read(distribution), SURFACES[distribution]()
    if problems := breaks(released, current):
        sys.exit("\n".join([f"{distribution}'s listing was left as it is:", *problems]))
    lines = (
        f"{name}: {text}\n" if text else f"{name}\n"
        for name, text in sorted(current.items())
        if name in released or not isinstance(text, Inherited)
    )
    (RELEASED / f"{distribution}.txt").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    for each in SURFACES:
        _record(each)
