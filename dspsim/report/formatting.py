"""Format numbers and names for the terminal, the page and the charts."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from rich.cells import cell_len

from dspsim.errors import escape_control_characters
from dspsim.units import ENERGY, SIZE, TIME

CAUSES = {
    "compute": "compute",
    "decode": "decode",
    "weights": "waiting for weights",
    "inputs": "waiting for inputs",
    "write_back": "waiting for write-back",
    "other_cores": "synchronization or idle",
    "launch": "launch",
}
COMPUTE_PARTS = {
    "macs": "MACs at peak",
    "padding": "padding",
    "inefficiency": "inefficiency",
    "packing": "packing",
    "epilogue": "epilogue",
    "call_overhead": "call overhead",
}
_MAX_VALUE_WIDTH = 60
SETUP = "layer set-up"
_SHORT_CAUSES = {"write_back": "write-back", "other_cores": "sync/idle", "ddr": "DDR"}

format_time = TIME.format_value
format_size = SIZE.format_value
format_energy = partial(ENERGY.format_value, digits=3)


def format_cause(name: str, is_single_core: bool) -> str:
    """The shortened form of a cause or a bottleneck.

    ``is_single_core`` states that there is no other core, task or frame to wait for. All
    ``other_cores`` cycles are then ``barrier_cycles``.
    """
    return SETUP if is_single_core and name == "other_cores" else _SHORT_CAUSES.get(name, name)


def has_single_core(run: Mapping[str, object]) -> bool:
    """Whether a run of ``result.json``, or a sweep point's totals, has one core and no tasks."""
    return run["cores"] == 1 and not (run.get("tasks") or "critical_task" in run)


def format_percentage(value: float) -> str:
    return f"{value:.1%}"


def format_factor(value: float) -> str:
    return f"{value:.2f}x" if value >= 0.1 else f"{value:.2g}x"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def format_dimensions(sizes: Sequence[int] | None) -> str:
    return "x".join(map(str, sizes)) if sizes else "-"


def format_settings(settings: Mapping[str, str]) -> str:
    """Omit the keys of a section, such as ``stream``, that is itself listed in full or absent."""
    sections = tuple(
        f"{key}."
        for key, value in settings.items()
        if value == "none" or (value.startswith("{") and cell_len(value) <= _MAX_VALUE_WIDTH)
    )
    return ", ".join(
        f"{key}={shorten_name(value, _MAX_VALUE_WIDTH)}"
        for key, value in settings.items()
        if not key.startswith(sections)
    )


def shorten_name(text: str, width: int) -> str:
    """Fit ``text`` in ``width`` terminal cells by eliding its middle."""
    text = escape_control_characters(text)
    length = min(len(text), width)
    shortened = text
    while cell_len(shortened) > width and length > 2:
        length -= 1
        head = (length - 1) // 3
        shortened = f"{text[:head]}..{text[head + 1 - length :]}"
    return shortened


def align_values(rows: Sequence[Sequence[str]], is_right_aligned: Sequence[bool]) -> Iterator[str]:
    """Format ``rows`` as lines with aligned columns."""
    widths = [max(map(cell_len, column)) for column in zip(*rows)]
    for row in rows:
        paddings = (" " * (width - cell_len(text)) for text, width in zip(row, widths))
        cells = zip(row, paddings, is_right_aligned)
        yield "  ".join(pad + text if right else text + pad for text, pad, right in cells).rstrip()
