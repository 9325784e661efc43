"""Parse the Atom feed of a Green Button file, and link each series of readings to its ReadingType and UsagePoint."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from ...schemas.errors import WattsiftError

_MAX_FILE_BYTES = 512 << 20
_MAX_XML_DEPTH = 32
_MAX_LINK_LENGTH = 1000
_MAX_UNIX_TIME_S = 1e10
_MAX_DURATION_S = 366 * 86_400
_MAX_RESOURCES_PER_KIND = 3000
_RESOURCE_KINDS = ("UsagePoint", "MeterReading", "ReadingType", "IntervalBlock")

RawReading = tuple[float, float, float | None]
"""The start and the duration in seconds, and the value. The duration is 0 if the reading specifies none."""

_UntimedBlock = tuple[float, list[float | None]]
"""A block's start in seconds, and the values of its consecutive readings that have no timePeriod."""


@dataclass(eq=False)
class EspiResource:
    """The resource in one Atom entry. `kind` is its XML tag, and `fields` has the text of its descendants by tag."""

    kind: str
    self_link: str
    up_link: str
    related_links: frozenset[str]
    fields: dict[str, str]
    readings: list[RawReading]
    untimed_blocks: list[_UntimedBlock]


@dataclass(frozen=True)
class EspiSeries:
    """The readings of one MeterReading, with the fields of its ReadingType."""

    usage_point: EspiResource | None
    reading_type: dict[str, str]
    readings: list[RawReading]


def read_espi_series(path: Path, diagnostics: list[str]) -> list[EspiSeries]:
    """Return all series in the file at `path`, and append any deviations from the standard to `diagnostics`."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise WattsiftError(f"{path} is over 512 MiB. Download it in shorter periods.")
    try:
        resources = _parse_resources(path, diagnostics)
    except DefusedXmlException as error:
        raise WattsiftError(f"{path} declares XML entities, which Green Button never needs.") from error
    except (ParseError, OSError, ValueError, LookupError) as error:
        raise WattsiftError(f"{path} can't be read as Green Button XML: {error}") from error
    usage_points, meter_readings, reading_types, blocks = (
        [resource for resource in resources if resource.kind == kind] for kind in _RESOURCE_KINDS
    )
    if max(len(usage_points), len(meter_readings), len(reading_types)) > _MAX_RESOURCES_PER_KIND:
        raise WattsiftError(f"{path} has over {_MAX_RESOURCES_PER_KIND:,} usage points or series. Split it.")
    usage_point_index = _LinkIndex(path, usage_points)
    meter_reading_index = _LinkIndex(path, meter_readings)
    reading_type_index = _LinkIndex(path, reading_types)
    blocks_by_parent: dict[EspiResource, list[EspiResource]] = {}
    for block in blocks:
        if block.readings or block.untimed_blocks:
            parent = meter_reading_index.resolve_link(block) or block
            blocks_by_parent.setdefault(parent, []).append(block)
    series_list = []
    for parent, child_blocks in blocks_by_parent.items():
        reading_type = reading_type_index.resolve_link(parent)
        if not reading_type:
            raise WattsiftError(f"{path} has no ReadingType, so the unit of its readings is unknown.")
        readings: list[RawReading] = []
        for block in child_blocks:
            readings.extend(_iter_timed_readings(path, block, reading_type.fields))
        series_list.append(EspiSeries(usage_point_index.resolve_link(parent), reading_type.fields, readings))
    return series_list


def parse_integer_field(path: Path, reading_type: dict[str, str], name: str, minimum: int, maximum: int) -> int:
    """Return the field `name` of `reading_type` (0 if absent), validated to be from `minimum` to `maximum`."""
    try:
        value = int(reading_type.get(name) or 0)
    except ValueError:
        value = None
    if value is None or not minimum <= value <= maximum:
        raise WattsiftError(f"{path}: {name} should be an integer from {minimum} to {maximum}.")
    return value


def _iter_timed_readings(path: Path, block: EspiResource, reading_type: dict[str, str]) -> Iterator[RawReading]:
    """Yield the readings of `block`, using the intervalLength of `reading_type` for missing starts and durations."""
    default_duration_s = parse_integer_field(path, reading_type, "intervalLength", 0, _MAX_DURATION_S)
    for start_s, duration_s, value in block.readings:
        yield start_s, duration_s or default_duration_s, value
    for block_start_s, untimed_values in block.untimed_blocks:
        if not default_duration_s or block_start_s + len(untimed_values) * default_duration_s >= _MAX_UNIX_TIME_S:
            raise WattsiftError(f"{path} has readings with no timePeriod, and no intervalLength that could date them.")
        for index, value in enumerate(untimed_values):
            yield block_start_s + index * default_duration_s, default_duration_s, value


class _LinkIndex:
    """An index of `resources`, which are all of one kind, by the links that can refer to them."""

    def __init__(self, path: Path, resources: list[EspiResource]) -> None:
        self._path = path
        self._resources = resources
        self._by_self_link = defaultdict[str, list[EspiResource]](list)
        self._by_related_link = defaultdict[str, list[EspiResource]](list)
        self._by_ancestor_link = defaultdict[str, list[EspiResource]](list)
        for resource in resources:
            self._by_self_link[resource.self_link].append(resource)
            for link in resource.related_links:
                self._by_related_link[link].append(resource)
            for link in _get_ancestor_links(resource.self_link):
                self._by_ancestor_link[link].append(resource)

    def resolve_link(self, source: EspiResource) -> EspiResource | None:
        """Return the indexed resource that belongs to `source`, or None if the index is empty.

        The standard's links are tried first, then the link hierarchy that some utilities use instead, and finally all
        indexed resources. The result comes from the first unambiguous set of candidates.
        """
        related_resources = [resource for link in source.related_links for resource in self._by_self_link[link]]
        ancestor_resources = [
            resource for link in _get_ancestor_links(source.self_link) for resource in self._by_self_link[link]
        ]
        candidate_lists = (
            related_resources + self._by_related_link[source.self_link],
            self._by_related_link[source.up_link],
            ancestor_resources + self._by_ancestor_link[source.self_link],
            self._resources,
        )
        for candidates in candidate_lists:
            if candidates and all(_are_equivalent(candidate, candidates[0]) for candidate in candidates):
                return candidates[0]
        if self._resources:
            raise WattsiftError(
                f"{self._path}: the links of {source.kind} {source.self_link!r} don't identify which of "
                f"{len(self._resources)} {self._resources[0].kind}s it has."
            )
        return None


def _get_ancestor_links(link: str) -> list[str]:
    """Return every prefix of `link` that ends before a slash."""
    return [link[:index] for index, character in enumerate(link[:_MAX_LINK_LENGTH]) if character == "/"]


def _are_equivalent(first_resource: EspiResource, second_resource: EspiResource) -> bool:
    if first_resource.kind == "ReadingType":
        return first_resource.fields == second_resource.fields
    if first_resource is second_resource:
        return True
    return (
        bool(first_resource.self_link)
        and first_resource.self_link == second_resource.self_link
        and first_resource.related_links == second_resource.related_links
    )


def _parse_resources(path: Path, diagnostics: list[str]) -> list[EspiResource]:
    """Return the resources in the file at `path`, parsing incrementally and releasing each converted element."""
    resources: list[EspiResource] = []
    readings: list[RawReading] = []
    untimed_blocks: list[_UntimedBlock] = []
    untimed_values: list[float | None] = []
    open_elements: list[Element] = []
    has_reading_multiplier = False
    with path.open("rb") as file:
        _skip_leading_whitespace(file)
        for event, element in iterparse(file, ("start", "end")):
            if event == "start":
                element.tag = element.tag.rpartition("}")[2]  # This removes the namespace.
                open_elements.append(element)
                if len(open_elements) > _MAX_XML_DEPTH:
                    raise ValueError(f"it nests over {_MAX_XML_DEPTH} levels deep")
                continue
            open_elements.pop()
            if element.tag == "IntervalReading" and open_elements:
                value_text = element.findtext("value", "").strip()
                value = float(value_text) if value_text else None
                if period := _parse_period(element.find("timePeriod")):
                    readings.append((*period, value))
                else:
                    untimed_values.append(value)
                if element.find("powerOfTenMultiplier") is not None:
                    has_reading_multiplier = True
                open_elements[-1].remove(element)
            elif element.tag == "IntervalBlock" and untimed_values:
                period = _parse_period(element.find("interval"))
                if not period or readings:
                    raise ValueError("an IntervalReading has no timePeriod, and its block doesn't date it")
                untimed_blocks.append((period[0], untimed_values))
                untimed_values = []
            elif element.tag == "entry":
                resources += _parse_entry(element, readings, untimed_blocks)
                readings = []
                untimed_blocks = []
                element.clear()
    if has_reading_multiplier:
        diagnostics.append(
            "A powerOfTenMultiplier on single readings isn't in the standard. The ReadingType's was used."
        )
    return resources


def _skip_leading_whitespace(file: IO[bytes]) -> None:
    """Advance `file` past the blank lines that some utilities write before the XML declaration."""
    byte = file.read(1)
    while byte.isspace():
        byte = file.read(1)
    file.seek(-len(byte), os.SEEK_CUR)


def _parse_period(element: Element | None) -> tuple[float, float] | None:
    """Return the start and the duration of `element` in seconds, or None if it is absent or has no start."""
    if element is None:
        return None
    start_text = element.findtext("start", "").strip()
    if not start_text:
        return None
    duration_s = float(element.findtext("duration", "").strip() or 0)
    start_s = float(start_text)
    max_duration_s = _MAX_DURATION_S if element.tag == "timePeriod" else _MAX_UNIX_TIME_S
    if not (0 <= start_s < _MAX_UNIX_TIME_S and 0 <= duration_s <= max_duration_s):
        raise ValueError(f"the {element.tag} from {start_text} isn't in seconds since 1970, or lasts over a year")
    return start_s, duration_s


def _parse_entry(entry: Element, readings: list[RawReading], untimed_blocks: list[_UntimedBlock]) -> list[EspiResource]:
    """Return the resources in `entry`, whose readings are already parsed into `readings` and `untimed_blocks`."""
    links = []
    for link in entry.findall("link"):
        if href := link.get("href", "").rstrip("/"):
            links.append((link.get("rel"), href))
    links_by_relation = dict(links)
    related_links = frozenset(href for relation, href in links if relation == "related")
    resources = []
    for kind in _RESOURCE_KINDS:
        body = entry.find(f".//{kind}")
        if body is not None:
            resource = EspiResource(
                kind=kind,
                self_link=links_by_relation.get("self", ""),
                up_link=links_by_relation.get("up", ""),
                related_links=related_links,
                fields={element.tag: (element.text or "").strip() for element in body.iter()},
                readings=readings,
                untimed_blocks=untimed_blocks,
            )
            resources.append(resource)
    return resources
