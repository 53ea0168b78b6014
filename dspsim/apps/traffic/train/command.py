"""``python -m dspsim.traffic.train DATA_DIR``."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from dspsim.apps.traffic.train.export import CREDIT, export_model
from dspsim.apps.traffic.train.photos import group_by_camera, read_photos
from dspsim.errors import InputError

app = typer.Typer(add_completion=False)


@app.command()
def main(
    data_dir: Annotated[Path, typer.Argument(help="Holds images/ and labels/.")],
    out: Annotated[Path, typer.Option(help="A new or empty directory.")] = Path("reports/training"),
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    sparsity: Annotated[float, typer.Option(min=0, max=0.99, help="The fraction of zeros.")] = 0.75,
    effort: Annotated[float, typer.Option(min=1e-4, max=100, help="Scales the steps.")] = 1.0,
    test_cameras: Annotated[str, typer.Option(help="Excluded from the trials.")] = "7,11,14,test",
    credit: Annotated[str, typer.Option(help="The data's source.", show_default=False)] = CREDIT,
) -> None:
    """Train and prune the traffic model. Writes four ONNX models and figures.json."""
    try:
        _run_training(data_dir, out, seed, sparsity, effort, set(test_cameras.split(",")), credit)
    except (InputError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None


def _run_training(
    data_directory: Path,
    out: Path,
    seed: int,
    sparsity: float,
    effort: float,
    test_cameras: set[str],
    credit: str,
) -> None:
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out}: this directory is not empty; name a new one with --out")
    photos = read_photos(data_directory)
    cameras = group_by_camera(photos)
    if not test_cameras < set(cameras):
        raise InputError(f"--test-cameras: name some, but not all, of {','.join(cameras)}")
    if not find_spec("torch"):
        raise InputError("training needs PyTorch; in the checkout, run: pip install '.[train]'")
    from dspsim.apps.traffic.train.recipe import train_models

    out.mkdir(parents=True, exist_ok=True)
    metrics = {}
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("drawing scenes", total=None)

        def show_progress(name: str, steps: int, step: int, loss: float) -> None:
            bar.update(task, description=f"{name}, loss {loss:.2f}", total=steps, completed=step)

        for name, graph, metrics[name] in train_models(
            photos, test_cameras, seed, sparsity, effort, show_progress
        ):
            training = (
                f"{metrics[name]['training_photos']} photos and drawn scenes; seed {seed}, "
                f"effort {effort:g}"
            )
            model = export_model(graph, credit, training)
            (out / f"{name}.onnx").write_bytes(model.SerializeToString())
            (out / "figures.json").write_text(json.dumps(metrics, indent=2) + "\n", "utf-8")
    for name, values in metrics.items():
        errors = [
            f"{values[test]['count_error']:.2f} on {test.replace('_', ' ')}"
            for test in ("new_frames", "new_cameras")
            if test in values
        ]
        typer.echo(
            f"{out / name}.onnx: {values['zeros']:.0%} zeros; count error {', '.join(errors)}"
        )
