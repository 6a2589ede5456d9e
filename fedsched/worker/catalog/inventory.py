"""Lists and checks components in forked children, so that the server never imports them."""

import hashlib
import logging
import os
import threading
from collections import ChainMap, OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from fedsched.core.errors import Invalid, Unavailable, suggest
from fedsched.core.spec.catalog import Catalog, ComponentInfo, ParameterFault
from fedsched.worker.local.fork_client import Exit, ForkClient
from fedsched.worker.local.wire import CheckParameters, Describe, Source
from fedsched.worker.packages.launcher import Launcher, NoAnswer
from fedsched.worker.packages.registry import Index, Versions

log = logging.getLogger(__name__)

CHECKS_CACHED_MAX = 2048
LOADS_AT_ONCE_MAX = 8

_Stamps = dict[Path, tuple[int, ...]]


@dataclass(frozen=True)
class _Listing:
    """The catalog, each component's source, and the state of the files that they came from."""

    catalog: Catalog = field(default_factory=Catalog)
    sources: dict[str, Source | None] = field(default_factory=dict)
    stamps: _Stamps | None = None
    index: Index | None = None
    versions: dict[str, ComponentInfo] = field(default_factory=dict)  # Those of that index, by reference.


class _NoAnswer(Exception):
    """A child died or timed out before it answered."""

    def __init__(self, ending: Exit, limit_s: float) -> None:
        super().__init__(f"it took more than {limit_s:g} s" if ending.timed_out else str(ending))
        self.timed_out = ending.timed_out


class Inventory:
    """Caches the catalog and parameter checks until a component file changes."""

    def __init__(self, folder: Path, forks: ForkClient, packages: Launcher, limit_s: float) -> None:
        self._folder = folder
        self._forks = forks
        self._packages = packages
        self._limit_s = limit_s
        self._infos = TypeAdapter(list[ComponentInfo])
        self._faults = TypeAdapter(list[list[ParameterFault]])
        self._starting = threading.Lock()
        self._built_in: tuple[_Listing, list[Source]] | None = None
        self._scanning = threading.Lock()
        self._listing = _Listing()
        # A source that hung is not tried again until it changes, or every edit beside it would wait for it.
        self._hung: dict[Source, tuple[object, dict[str, Any]]] = {}
        self._caching = threading.Lock()
        self._checked: OrderedDict[bytes, list[ParameterFault]] = OrderedDict()

    def catalog(self) -> Catalog:
        return self._list_all().catalog

    def source(self, name: str) -> Source | None:
        return self._list_for([name]).sources.get(name)

    def check(self, uses: Sequence[tuple[str, str, Mapping[str, Any]]]) -> list[list[ParameterFault]]:
        listing = self._list_for([name for name, _, _ in uses])
        installed = ChainMap(listing.catalog.components, listing.versions)
        keys, answers = [], {}
        unchecked: dict[Source | None, dict[bytes, tuple[str, str, dict[str, Any]]]] = defaultdict(dict)
        for name, role, parameters in uses:
            info = installed.get(name)
            # The stamps stand in for data that a file reads, which its digest does not cover.
            version = info and (
                info.digest,
                listing.sources[name] and hash(tuple((listing.stamps or {}).items())),
            )
            key = hashlib.sha256(ascii((name, role, version, dict(parameters))).encode()).digest()
            keys.append(key)
            with self._caching:
                if info is None:
                    hint = suggest(name, listing.catalog.components, "components")
                    answers[key] = [ParameterFault((), f"Component {name!r} is not installed.", hint)]
                elif key in self._checked:
                    self._checked.move_to_end(key)
                    answers[key] = self._checked[key]
                else:
                    unchecked[listing.sources[name]][key] = (info.name, role, dict(parameters))
        for source, batch in unchecked.items():
            answers.update(self._check_batch(source, batch))
        return [list(answers[key]) for key in keys]

    def _check_batch(
        self, source: Source | None, batch: dict[bytes, tuple[str, str, dict[str, Any]]]
    ) -> dict[bytes, list[ParameterFault]]:
        try:
            request = CheckParameters(source, list(batch.values()))
            if source and source.package:
                faults = self._check_in_package(source.package, request)
            else:
                faults = self._faults.validate_python(self._ask(request))
        except (_NoAnswer, NoAnswer) as why:
            hint = "Ask the party's admin to correct the component."
            return {
                key: [ParameterFault((), f"Component {name!r} could not check its parameters: {why}.", hint)]
                for key, (name, _, _) in batch.items()
            }
        answers = dict(zip(batch, faults, strict=True))
        with self._caching:
            self._checked.update(answers)
            while len(self._checked) > CHECKS_CACHED_MAX:
                self._checked.popitem(last=False)
        return answers

    def _check_in_package(self, digest: str, request: CheckParameters) -> list[list[ParameterFault]]:
        try:
            version = self._packages.registry.index().versions[digest]
            faults = self._faults.validate_python(self._packages.check(version, request))
            if len(faults) != len(request.uses):
                raise NoAnswer("its answer does not fit the question")
        except (NoAnswer, Invalid, KeyError, ValueError, OSError) as why:
            log.warning("Package %s could not check parameters: %s", digest[:12], why)
            # The initiator reads this.
            raise NoAnswer("its package does not run, and the server's log says why") from None
        return faults

    def _list_for(self, names: Sequence[str]) -> _Listing:
        """Built-in components never wait for users' files to load."""
        built_in, _ = self._list_built_in()
        return built_in if all(name in built_in.sources for name in names) else self._list_all()

    def _list_built_in(self) -> tuple[_Listing, list[Source]]:
        with self._starting:
            if self._built_in is None:
                try:
                    answer = self._ask(Describe(None))
                except _NoAnswer as why:
                    raise _unavailable(why) from None
                listing = _Listing()
                self._enter(listing, None, answer)
                points = [Source(label, entry_point=value) for label, value in answer["entry_points"]]
                self._built_in = listing, points
            return self._built_in

    def _list_all(self) -> _Listing:
        built_in, entry_points = self._list_built_in()
        with self._scanning:
            stamps, index = _stamps(self._folder), self._packages.registry.index()
            if stamps != self._listing.stamps or index is not self._listing.index:
                files = [
                    file
                    for file in stamps
                    if file.parent == self._folder and file.name[0] != "_" and file.suffix in (".py", ".toml")
                ]
                sources = [*entry_points, *(Source(file.name, file) for file in files)]
                catalog = Catalog(
                    dict(built_in.catalog.components),
                    dict(built_in.catalog.broken),
                    Versions(self._packages.registry),
                )
                listing = _Listing(catalog, dict(built_in.sources), stamps, index)
                with ThreadPoolExecutor(LOADS_AT_ONCE_MAX) as pool:
                    answers = list(pool.map(lambda source: self._describe(source, stamps), sources))
                for source, answer in zip(sources, answers, strict=True):
                    self._enter(listing, source, answer)
                self._enter_packages(listing, index)
                self._listing = listing
            return self._listing

    def _enter_packages(self, listing: _Listing, index: Index) -> None:
        for digest, version in index.versions.items():
            source = Source(f"package {version.name}", package=digest)
            if index.current.get(version.name) == digest:
                self._enter(listing, source, {"components": version.components, "broken": {}})
            for info in version.components:
                listing.versions[info.reference] = info
                listing.sources[info.reference] = source
        listing.catalog.offered.update({offer.digest: offer.name for offer in index.offers})

    def _describe(self, source: Source, stamps: _Stamps) -> dict[str, Any]:
        stamp = source.file and stamps[source.file]
        if source in self._hung and self._hung[source][0] == stamp:
            return self._hung[source][1]
        try:
            answer: dict[str, Any] = self._ask(Describe(source))
        except _NoAnswer as why:
            answer = {"components": [], "broken": {source.label: f"{why} while it was imported"}}
            if why.timed_out:
                self._hung[source] = stamp, answer
        return answer

    def _enter(self, listing: _Listing, source: Source | None, answer: dict[str, Any]) -> None:
        broken = listing.catalog.broken
        broken.update(answer["broken"])
        for info in self._infos.validate_python(answer["components"]):
            if source and info.name in listing.sources:
                owner = listing.sources[info.name]
                clash = (
                    f"the name {info.name!r} is taken by {owner.label if owner else 'a built-in component'}"
                )
                broken[source.label] = "; ".join(filter(None, [broken.get(source.label), clash]))
            else:
                listing.catalog.components[info.name] = info
                listing.sources[info.name] = source

    def _ask(self, request: Describe | CheckParameters) -> Any:
        # A question changes nothing, so one that is lost with the fork server is put to the next.
        for _ in range(2):
            try:
                fork = self._forks.fork(self._limit_s)
            except OSError as error:
                raise _unavailable(error.strerror or error) from None
            with closing(fork.wire):
                fork.wire.send_request(request)
                with suppress(ValueError):
                    while (events := fork.wire.read_events()) is not None:
                        if events:
                            return events[0][1]
            if (ending := fork.exit.result()).code is not None:
                raise _NoAnswer(ending, self._limit_s)
        raise _unavailable(ending)


def _unavailable(why: object) -> Unavailable:
    return Unavailable(f"The components cannot be examined: {why}.", "Try again, or see the server's log.")


def _stamps(folder: Path) -> _Stamps:
    """Changes whenever a file in the folder does, or a Python file below it."""
    stamps: _Stamps = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name.isidentifier() and name != "__pycache__")
        for name in sorted(names):
            if (name.endswith(".py") or parent == str(folder)) and name[0] != ".":
                with suppress(OSError):
                    stat = (file := Path(parent, name)).stat()
                    stamps[file] = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return stamps
