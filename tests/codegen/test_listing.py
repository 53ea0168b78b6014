"""The listing in the architecture page."""

from pathlib import Path

import dspsim
from dspsim.ir.listing import format_program


def test_the_documented_listing_is_what_code_generation_emits():
    layer = {"op": "conv", "name": "conv", "channels": 8, "kernel": 3, "bias": False}
    tile = {"rows": 4, "columns": 16, "channels": 8, "inputs": 4}
    overrides = {
        "network": {"input": [1, 4, 18, 18], "layers": [layer]},
        "platform": "ideal",
        "mapping.layers.conv": {"tile": tile, "buffers": 2, "weights": "direct"},
    }
    listing = format_program(dspsim.run("any", overrides, timing_only=True).runs[0].program)
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
    assert listing[listing.index("fetch1:") : listing.index("control4:")] in page, listing
