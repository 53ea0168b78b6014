"""The summary's lines on a run's weights and outputs."""

from collections.abc import Iterator, Mapping
from typing import Any

from dspsim.analysis.run import Run
from dspsim.report import formatting


def build_compression_lines(run: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if coded := run["compression"]:
        dense, *_, stored = coded["bytes"].values()
        zeros = formatting.format_percentage(1 - coded["nonzeros"] / coded["weights"])
        verdict = (
            f"{formatting.format_factor(dense / stored)} smaller"
            if stored < dense
            else f"compression LOSES, {formatting.format_factor(stored / dense)} the size"
        )
        estimate = "; sizes are estimates" if coded["estimated"] else ""
        sizes = f"{formatting.format_size(dense)} dense, {formatting.format_size(stored)} coded"
        yield "Weights", f"{zeros} zeros; {sizes}: {verdict}{estimate}"


def build_output_lines(result: Run, run: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    check = run["check"]
    if check is None:
        yield "Outputs", "not checked" if result.outputs else "not computed (timing only)"
    elif not check["ok"]:
        yield "Outputs", format_failure(check)
    else:
        errors = (_format_error(check[key]) for key in ("max_abs_error", "max_reference"))
        error = "largest error {} in values up to {}".format(*errors)
        if check["max_step_error"] is None:
            yield "Outputs", f"agree with {check['reference']}: {error}"
        else:
            tensor_count_text = formatting.format_count(check["tensors_checked"], "integer tensor")
            steps = formatting.format_count(round(check["max_step_error"]), "step")
            yield (
                "Outputs",
                f"agree with {check['reference']}: {tensor_count_text}, at most {steps} off",
            )
            label = "From float" if result.model.converted else "From model"
            yield label, f"{error}, RMS {_format_error(check['rms_error'])}"
    if check and result.model.converted:
        yield from _format_accuracy("SNR", check["outputs"], check["layer_snr_db"])
    if (difference := run["against_dense"]) and difference["max_abs_difference"] != 0:
        rms = difference["relative_rms"]
        relative = "" if rms is None else f", {rms * 100:.3g}% RMS"
        largest = _format_error(difference["max_abs_difference"])
        yield "From dense", f"pruning moves the outputs by up to {largest}{relative}"
        yield from _format_accuracy("Pruned SNR", difference["outputs"], {})


def format_failure(check: Mapping[str, Any]) -> str:
    if check["stage"] == "quantization":
        return f"are UNUSABLE: {check['problem']}"
    return f"DISAGREE with {check['reference']}: {check['problem']}"


def _format_accuracy(
    label: str, outputs: Mapping[str, Mapping[str, Any]], layer_snr_db: Mapping[str, float | None]
) -> Iterator[tuple[str, str]]:
    """Describe the three outputs with the lowest SNR, and the layer with the lowest."""
    inexact = sorted((x["snr_db"], name) for name, x in outputs.items() if x["snr_db"] is not None)
    parts = []
    for snr_db, name in inexact[:3]:
        top1 = outputs[name]["top1_agreement"]
        agreement = "" if top1 is None else f", top-1 agreement {top1:.0%}"
        parts.append(f"'{name}' {snr_db:.1f} dB{agreement}")
    if layers := [(snr_db, name) for name, snr_db in layer_snr_db.items() if snr_db is not None]:
        parts.append("lowest layer '{1}' {0:.1f} dB".format(*min(layers)))
    if parts:
        yield label, "; ".join(parts)


def _format_error(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.3g}"
