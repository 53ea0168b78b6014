"""Assemble the files of an exported project."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
import numpy as np

from dspsim.firmware import syntax
from dspsim.firmware.epilogues import format_cast, format_function
from dspsim.firmware.host import define_transfer
from dspsim.firmware.kernels import KernelInstance
from dspsim.firmware.memory_map import build_images, list_macros
from dspsim.firmware.queues import ProgramTranslator
from dspsim.ir.graph import Array
from dspsim.ir.program import Program
from dspsim.ir.trace import Trace
from dspsim.spreadsheets import escape_formula

_STATIC_FILES = (
    *("port.h", "port_posix.h", "port_posix.c", "network.h", "main.c", "constants.c"),
    *("runtime.h", "runtime.c", "transfers.c", "profile.h", "profile.c"),
    *("scalar.h", "tiles.h", "tiles.c"),
)


@dataclass(frozen=True)
class ProjectDescription:
    """The inputs of project generation, other than the program and its trace."""

    title: str
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]
    """The golden data, in the types of the project's interface."""
    tolerances: Mapping[str, Array]
    """By output, each element's allowed absolute error."""
    host_nodes: Sequence[str]
    """The nodes that follow the program."""
    cycles: int
    profile_settings: Mapping[str, str]
    """Scenario keys and their values, which the profile repeats as columns."""


def generate_project(
    program: Program, trace: Trace, description: ProjectDescription
) -> dict[str, bytes]:
    """Return the content of each file by name."""
    translator, definitions = ProgramTranslator(program), syntax.Definitions()
    sections, commands = translator.translate_program(), translator.commands
    inputs, outputs = (
        [define_transfer(name, ports[name], a.dtype, is_input, definitions) for name, a in arrays]
        for ports, arrays, is_input in (
            (program.inputs, description.inputs.items(), True),
            (program.outputs, description.outputs.items(), False),
        )
    )
    images = build_images(program)
    kernels: dict[str, list[KernelInstance]] = {}
    for kernel in commands.kernels:
        kernels.setdefault(kernel.kind, []).append(kernel)
    decoder_files = ("decode.h", "decode.c") if commands.has_decoder else ()
    has_half_floats = any(each.dtype.name in syntax.HALF_FLOAT_NAMES for each in inputs + outputs)
    static_files = (*_STATIC_FILES, *decoder_files, *["half_floats.h"] * has_half_floats)
    used_pools = {queue.engine for queue in program.queues}
    context = vars(description) | {
        "inputs": inputs,
        "outputs": outputs,
        "definitions": definitions.take_pending(),
        "sections": sections,
        "macros": list_macros(program, trace, translator, images, inputs, outputs),
        "queues": translator.entries,
        "lanes": translator.list_lanes(),
        "layer_fields": [_format_layer_field(name) for name in translator.layer_names],
        "setting_fields": {
            k: _format_csv_field(v) for k, v in description.profile_settings.items()
        },
        "pools": {
            pool.name: (program.architecture.get_engine_index(pool.name, 0), pool.parameters)
            for pool in program.architecture.dma_engines
            if pool.name in used_pools
        },
        "kernels": kernels,
        "kernel_sources": [*(f"kernel_{kind}.c" for kind in kernels), *decoder_files[1:]],
        "structures": {syntax.get_c_type(dtype): dtype for dtype in commands.dtypes if dtype.names},
        "has_half_floats": has_half_floats,
        "has_decoder": commands.has_decoder,
        "cluster_core_count": program.architecture.unit.core_count,
    }
    environment, assets = _create_environment(), resources.files(__package__) / "assets"
    files = {name: (assets / name).read_bytes() for name in static_files}
    for name in ("Makefile", "README.md", "memory_map.h", "kernels.h", "program.c", "host.c"):
        files[name] = environment.get_template(f"{name}.j2").render(context).encode()
    for kind, instances in kernels.items():
        template = environment.get_template(f"kernel_{kind}.c.j2")
        files[f"kernel_{kind}.c"] = template.render(instances=instances).encode()
    files |= {f"{memory}.bin": image.content for memory, image in images.items()}
    for name, arrays in (
        ("input", description.inputs),
        ("output", description.outputs),
        ("tolerance", {n: a.astype(np.float32) for n, a in description.tolerances.items()}),
    ):
        files[f"golden_{name}.bin"] = b"".join(array.tobytes() for array in arrays.values())
    return files


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "c_type": syntax.get_c_type,
        "comment": syntax.escape_comment,
        "string_literal": syntax.format_string,
        "markdown": _escape_markdown,
    }
    environment.globals |= {
        "format_cast": format_cast,
        "format_function": format_function,
        "float64": syntax.FLOAT64,
    }
    return environment


def _escape_markdown(text: str) -> str:
    printable = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return re.sub(r"[\\`*\[\]<>|&!~$]|\b_|_\b", r"\\\g<0>", printable)


def _format_layer_field(name: str) -> str:
    """An apostrophe keeps ``calibrate`` from skipping the row as a comment, a total or a blank."""
    is_skipped = re.fullmatch(r"\s*(#.*|total)?\s*", name, re.IGNORECASE | re.DOTALL)
    return _format_csv_field("'" * bool(is_skipped) + name)


def _format_csv_field(text: str) -> str:
    text = escape_formula(text)
    return text if re.fullmatch(r"\w[\w./:-]*", text) else '"' + text.replace('"', '""') + '"'
