"""Renders a hook's Jinja2 template, in which an undefined variable is an error."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import jinja2
import jinja2.meta
import msgspec
from msgspec.structs import replace

from discoverd.catalog.freshness import Source
from discoverd.errors import Invalid, suggest
from discoverd.model import Instance
from discoverd.outputs.hooks.reading import Set
from discoverd.routing.routes import Page, Routes
from discoverd.util import address, files

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class _Endpoint(msgspec.Struct, gc=False):
    address: str
    ip: str
    port: int
    instance: Instance
    weight: int


class _AnyName(dict[str, dict[str, Any]]):
    def __missing__(self, _name: str) -> dict[str, Any]:
        return self["sample"]


class Template:
    def __init__(self, path: Path, of_all: bool) -> None:
        """Load the template and try it on sample sets, so its faults show before it is needed."""
        self._path, self._of_all = path, of_all
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(path.parent, encoding="utf-8-sig"),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        environment.policies["json.dumps_kwargs"] = {"default": msgspec.to_builtins}
        try:
            tree = environment.parse(files.read_text(path))
            self._template = environment.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            raise Invalid(f"{path}, line {error.lineno}: {error.message}") from None
        head = {"service": "sample", "version": 1, "digest": "0", "revision": 1, "stale": False}
        known = self._variables({"sample": (empty := Set(head, [], Routes([]), Source.ETCD))})
        for name in sorted(jinja2.meta.find_undeclared_variables(tree) - known.keys()):
            raise Invalid(f"{path}: {name!r} is undefined; {suggest(name, known)}")
        # Which labels real records have cannot be known here, so the samples have them all.
        ready = Instance("sample/1", "127.0.0.1:1", "1", "1.0.0", "ready", defaultdict(lambda: "1"))
        draining = replace(ready, key="sample/2", address="127.0.0.1:2", state="draining")
        for sample in (
            empty,
            Set(head, [ready, draining], Routes([Page.of([ready])]), Source.ETCD),
        ):
            # Nor which services there will be.
            self.render({"sample": sample}, any_name=True)

    def _variables(self, sets: dict[str, Set], any_name: bool = False) -> dict[str, Any]:
        services = {name: _variables(*each[:3]) for name, each in sets.items()}
        if not self._of_all:
            return services.popitem()[1]
        if any_name:
            services = _AnyName(services)
        return {"services": services}

    def render(self, sets: dict[str, Set], any_name: bool = False) -> bytes:
        try:
            return self._template.render(self._variables(sets, any_name)).encode()
        except Exception as error:  # a template can raise anything
            raise Invalid(f"{self._path}: {error}") from None


def _variables(head: dict[str, Any], instances: list[Instance], routes: Routes) -> dict[str, Any]:
    safe = {instance.key: _one_line(instance) for instance in instances}
    whole = head | {"instances": list(safe.values())}
    weights = routes.shares.weights
    endpoints = [
        _Endpoint(e.address, *address.split(e.address), safe[e.instance.key], weights[e.group])
        for e in routes.active()
    ]
    derived = {"set": whole, "endpoints": endpoints, "addresses": routes.plain()}
    return {"canary": None} | whole | derived


def _one_line(instance: Instance) -> Instance:
    """Escape control characters, so that a record cannot add lines to a config."""
    labels = instance.labels
    if "".join(
        [instance.key, instance.id, instance.version, *labels, *labels.values()]
    ).isprintable():
        return instance

    def escape(text: str) -> str:
        return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)

    return replace(
        instance,
        key=escape(instance.key),
        id=escape(instance.id),
        version=escape(instance.version),
        labels={escape(name): escape(value) for name, value in labels.items()},
    )
