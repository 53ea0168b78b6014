"""``dspsim compress`` and ``dspsim decompress``."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from dspsim.cli import options
from dspsim.cli.output import Force, check_output_file, write_output_file
from dspsim.cli.terminal import print_message
from dspsim.errors import InputError, escape_control_characters


def _make_setting_option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


def _make_output_option(default: str) -> Any:
    return typer.Option("-o", "--out", "--output", metavar="FILE", help=f"Instead of {default}.")


def compress(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="An .onnx file, a zoo network or a scenario.")
    ],
    threshold: Annotated[
        str | None,
        _make_setting_option("--threshold", "X", "Zero the weights of a magnitude below this."),
    ] = None,
    sparsity: Annotated[
        str | None,
        _make_setting_option("--sparsity", "SHARE", "Zero this share of each layer, as in 0.9."),
    ] = None,
    codebook_bits: Annotated[
        str | None,
        _make_setting_option("--codebook-bits", "N", "Keep 2**N values in each layer. Lossy."),
    ] = None,
    dtype: Annotated[
        str | None,
        _make_setting_option("--dtype", "TYPE", "Store float weights as int8 or int16. Lossy."),
    ] = None,
    sets: options.Sets = None,
    out: Annotated[Path | None, _make_output_option("NAME.dspw")] = None,
    force: Force = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the sizes as JSON.")] = False,
) -> None:
    """Prune and code a network's weights, into one file that `run` takes."""
    from dspsim.cli.archive_output import select_archive_path, write_archive
    from dspsim.codec.magic import is_archive
    from dspsim.config.dependencies import build_provenance
    from dspsim.config.loading import load_scenario
    from dspsim.frontend import loading
    from dspsim.frontend.onnx_file import list_weight_files
    from dspsim.passes.compress import describe_small_layers
    from dspsim.passes.pack import pack_weights
    from dspsim.settings import Compression

    if threshold is not None and sparsity is not None:
        raise InputError("--threshold and --sparsity are mutually exclusive; give one of them")
    flags = {
        "compression.threshold": threshold,
        "compression.sparsity": sparsity,
        "compression.codebook_bits": codebook_bits,
        "dtype": dtype,
    }
    assignments = [f"{key}={value}" for key, value in flags.items() if value is not None]
    overrides = options.parse_override_options(None, [*assignments, *(sets or ())])
    scenario = load_scenario(model, overrides)
    settings, provenance = scenario.runs[0], build_provenance("compress", scenario)
    graph, source = loading.load_network(settings.network, settings.seed), settings.network.path
    if source and source.suffix.lower() == ".onnx" and not is_archive(source):
        input_paths = provenance.input_paths.union(list_weight_files(source))
        provenance = replace(provenance, input_paths=input_paths)
    name = options.get_default_directory(settings.name).name
    out = select_archive_path(name, out, provenance, force)
    compression = settings.compression or Compression()
    archive, layers, small_layers = pack_weights(graph, compression, settings.dtype)
    file_bytes = write_archive(out, archive, provenance, force)

    rows: list[dict[str, Any]] = [
        {"name": name, "weights": c.dense_bytes // c.dtype.itemsize, "nonzeros": c.nonzeros}
        | c.step_bytes
        for name, c in layers.items()
    ]
    keys = ("weights", "nonzeros", "dense", "sparse", "differences", "huffman")
    total = {key: sum(row[key] for row in rows) for key in keys}
    if as_json:
        options.print_json(
            {"file_bytes": file_bytes, "total": total, "layers": rows, "left_whole": small_layers}
        )
    elif rows:
        _print_sizes([*rows, {"name": "total", **total}])
    if small_layers:
        print_message(describe_small_layers(small_layers))
    print_message(
        f"Wrote {out}: {file_bytes:,} bytes, with the model's structure and other constants"
    )


def decompress(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file from `dspsim compress`.")],
    out: Annotated[Path | None, _make_output_option("NAME.pruned.onnx")] = None,
    force: Force = False,
) -> None:
    """Write the pruned ONNX model that a .dspw file holds."""
    from dspsim.frontend import compressed

    content = compressed.decompress_model(file).SerializeToString()
    out = out or Path(f"{file.stem}.pruned.onnx")
    check_output_file(out, [file], content, force)
    write_output_file(out, content)
    print_message(f"Wrote {out}")


def _print_sizes(rows: Iterable[Mapping[str, Any]]) -> None:
    from dspsim.report.formatting import align_values

    steps = ("dense", "sparse", "differences", "huffman")
    lines = [["weights", "zeros", *(f"{step} B" for step in steps), "ratio", "layer"]]
    for row in rows:
        lines.append(
            [
                f"{row['weights']:,}",
                f"{1 - row['nonzeros'] / row['weights']:.1%}",
                *(f"{row[step]:,}" for step in steps),
                f"{row['dense'] / row['huffman']:.2f}x",
                escape_control_characters(row["name"]).replace("\n", " "),
            ]
        )
    # The name is the last column, so that its length does not affect the alignment.
    print(*align_values(lines, [name != "layer" for name in lines[0]]), sep="\n")
