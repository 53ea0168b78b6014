"""Convert a validated scenario to the settings of one run."""

import os
from dataclasses import replace
from pathlib import Path

from dspsim.config import bundled, platforms
from dspsim.config.document import (
    LocatedMapping,
    SourceLocation,
    iterate_leaves,
    locate_key,
)
from dspsim.config.schema import ScenarioSection
from dspsim.config.sources import is_path
from dspsim.config.stated_figures import ReferenceResolver
from dspsim.errors import InputError, format_choices
from dspsim.settings import (
    NetworkSource,
    Preprocess,
    QuantizationOptions,
    Settings,
    TrafficThresholds,
)


def _resolve_path(name: str, location: SourceLocation) -> Path:
    return location.directory / os.path.expanduser(name)  # noqa: PTH111


def _build_network_source(document: ScenarioSection, table: LocatedMapping) -> NetworkSource:
    network, location = document.network, locate_key(table, ["network", "name"])
    assert network is not None
    source = NetworkSource(
        options=network.model_extra or {},
        shapes=document.input_shape or network.input,
        outputs=tuple(dict.fromkeys(document.outputs)),
        host_nodes=document.host_nodes,
        location=str(location),
    )
    bundled_path = bundled.list_models().get(network.name or "")
    is_file = network.name is not None and (bundled_path or is_path(network.name))
    for key in source.options if network.name is None or is_file else ():
        raise InputError(
            f"{locate_key(table, ['network', key])}: network.{key}: unknown key, since only zoo "
            f"networks have options; {format_choices(key, type(network).model_fields)}"
        )
    if network.layers is not None and network.name is None:
        locations = [
            item.location if isinstance(item, LocatedMapping) else location
            for item in network.layers
        ]
        return replace(
            source, layers=tuple(network.layers), layer_locations=tuple(map(str, locations))
        )
    if network.name is None or network.layers is not None:
        raise InputError(
            f"{location}: network: give either the name of a zoo network or a file, or layers"
        )
    if not is_file:
        return replace(source, zoo=network.name)
    path = bundled_path or _resolve_path(network.name, location)
    if not bundled.is_file(path):
        prefix = "" if location.source == network.name else f"{location}: network: "
        raise InputError(f"{prefix}{path}: no such file; check the path")
    return replace(source, path=path)


def _build_quantization(document: ScenarioSection, table: LocatedMapping) -> QuantizationOptions:
    section, path = document.quantization, None
    if section.calibration:
        location = locate_key(table, ["quantization", "calibration"])
        path = _resolve_path(section.calibration, location)
        if not os.path.exists(path):  # noqa: PTH110
            raise InputError(
                f"{location}: quantization.calibration: {path}: no such file or directory"
            )
    layers = {name: layer.dtype for name, layer in section.layers.items() if layer}
    return QuantizationOptions(path, layers)


def build_run_settings(
    document: ScenarioSection,
    table: LocatedMapping,
    resolver: ReferenceResolver,
    network: NetworkSource | None = None,
) -> Settings:
    platform = platforms.build_platform(document.platform, table["platform"])
    power = resolver.add_stated_figures(platform.power, document.platform, table["platform"])
    return Settings(
        name=document.name,
        network=network or _build_network_source(document, table),
        platform=replace(platform, power=power),
        mapping=document.mapping.build_options(),
        dtype=document.dtype,
        quantization=_build_quantization(document, table),
        compression=document.compression.build_compression() if document.compression else None,
        input=_resolve_path(document.input, table.locations["input"]) if document.input else None,
        preprocess=Preprocess(**dict(document.preprocess)),
        seed=document.seed,
        fast_forward=document.simulation.fast_forward,
        traffic=TrafficThresholds(**dict(document.traffic)) if document.traffic else None,
        deadline_seconds=document.goal.deadline,
        stream=document.stream.build_options(platform, table) if document.stream else None,
        key_locations={
            key: str(location)
            for key, location in iterate_leaves(table)
            if location.directory != bundled.PRESETS
        },
    )
