import pytest

from dspsim import units


@pytest.mark.parametrize(
    ("unit", "text", "expected"),
    [
        *((units.SIZE, text, 4 << 20) for text in ("4MB", "4 MiB", "4096 kB", "4M", "4 mb")),
        (units.SIZE, "4\N{NO-BREAK SPACE}MiB", 4 << 20),
        (units.SIZE, "1_000", 1000),
        (units.SIZE, "0.5 KiB", 512),
        (units.RATE, "10.67 GB/s", 10_670_000_000),
        (units.RATE, "1 GiB/s", 1 << 30),
        *((units.CLOCK, text, 1e9) for text in ("1 GHz", "1000Mhz", "1e9", 1e9, "1ghz")),
        (units.TIME, "33ms", 0.033),
        (units.TIME, "120 \N{MICRO SIGN}s", 120e-6),
        (units.ENERGY, "4.6 pJ", 4.6e-12),
        (units.FRACTION, "90%", 0.9),
        *((units.AREA, text, 12) for text in ("12mm2", "12 mm\N{SUPERSCRIPT TWO}", "12 mm^2", 12)),
        (units.VOLTAGE, "650 mV", 0.65),
        (units.PROCESS, "0.13 um", 130),
    ],
)
def test_parses_data_sheet_notation(unit, text, expected):
    assert unit.parse_value(text) == expected


@pytest.mark.parametrize(
    ("unit", "text"),
    [
        (units.SIZE, "4 Mb"),
        (units.SIZE, "4 MHz"),
        (units.SIZE, "1,024"),
        (units.SIZE, "-1"),
        (units.SIZE, "1e999"),
        (units.SIZE, True),
        (units.RATE, "10 Gb/s"),
        (units.RATE, "10 gbps"),
        (units.CLOCK, "nan"),
        (units.POWER, "2 MW"),
    ],
)
def test_rejects_invalid_or_ambiguous_quantities(unit, text):
    with pytest.raises(ValueError, match="write it like"):
        unit.parse_value(text)


def test_formats_with_the_largest_symbol_that_fits():
    assert units.SIZE.format_value(3 << 19) == "1.5 MiB"
    assert units.SIZE.format_value(0) == "0 B"
    assert units.TIME.format_value(0.0123456) == "12.35 ms"
    assert units.TIME.format_value(0) == "0 s"
    assert units.RATE.format_value(float("inf")) == "unlimited"


def test_a_deadline_is_a_time_or_a_frame_rate():
    assert {units.parse_deadline(text) for text in ("25fps", "25 FPS", "25 Hz", "40ms", 0.04)} == {
        0.04
    }
    for text in ("0 fps", "0", "-1 ms", "3 MB", "fast"):
        with pytest.raises(ValueError, match="33 ms or 30 fps"):
            units.parse_deadline(text)
