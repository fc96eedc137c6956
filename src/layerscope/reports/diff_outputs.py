"""What a comparison says of the two models' outputs, for every view."""

from collections.abc import Iterator

from layerscope.analysis.diff.accuracy import output_notes, spell_cosine, spell_error, worst_layers
from layerscope.analysis.diff.result import LayerError, OutputAgreement, Outputs
from layerscope.formats.wording import UNKNOWN, percent, plural
from layerscope.reports.document import Column, Element, Grid, Heading, Remark, Row
from layerscope.reports.view import ViewOptions

ERROR_LEGEND = (
    "Adds: the layer's relative error when both models give it the same inputs. "
    "So far: the error including that of earlier layers."
)

_USUAL_LAYERS = 5
_COLUMNS = {
    "name": Column("Output", "name"),
    "cosine": Column("Cosine"),
    "mean": Column("Mean cosine"),
    "largest": Column("Largest error"),
    "nans": Column("NaNs"),
    "top1": Column("Top-1"),
}


def outputs_outline(outputs: Outputs, options: ViewOptions) -> Iterator[Element]:
    yield Heading("Outputs", spell_samples(outputs))
    yield agreement_grid(outputs, options)
    if grid := error_grid(outputs, options):
        yield grid
        yield Remark(ERROR_LEGEND, "quiet")


def spell_samples(outputs: Outputs) -> str:
    samples = plural(outputs.samples, "generated sample" if outputs.made_up else "sample")
    return f"B against A on {samples}" + ("; the cosine is the worst sample's" if outputs.samples > 1 else "")


def agreement_grid(outputs: Outputs, options: ViewOptions) -> Grid:
    """The least similar outputs first."""
    ordered = sorted(outputs.outputs, key=lambda each: (not each.broken, each.cosine or 0))
    shown = options.to_read(ordered)
    cells = [_cells(each, outputs.samples) for each in shown]
    cells += [{"name": f"{len(ordered) - len(shown):,} more"}] * (len(shown) < len(ordered))
    keys = [key for key in _COLUMNS if any(key in each for each in cells)]
    return Grid(
        [_COLUMNS[key] for key in keys], [Row([each.get(key, UNKNOWN) for key in keys]) for each in cells]
    )


def output_lines(outputs: Outputs) -> Iterator[str]:
    """The agreement of the outputs as plain lines, for a format such as CSV that has no place for it."""
    for output in outputs.outputs:
        cells = _cells(output, outputs.samples)
        figures = ", ".join(f"{_COLUMNS[key].title.lower()} {cells[key]}" for key in cells if key != "name")
        yield f"Output {cells['name']}: {figures}"
    yield from output_notes(outputs)


def _cells(output: OutputAgreement, samples: int) -> dict[str, str]:
    cells = {"name": f"{output.name} → {output.b_name}" if output.b_name else output.name}
    if output.cosine is not None:
        cells["cosine"] = spell_cosine(output.cosine)
        cells |= {"mean": spell_cosine(output.mean_cosine)} if samples > 1 else {}
        cells["largest"] = f"{output.max_error:.3g}"
    cells["nans"] = f"A {output.a_nans:,}, B {output.b_nans:,}" if output.a_nans or output.b_nans else "0"
    return cells | ({} if output.top1_agreement is None else {"top1": percent(output.top1_agreement)})


def error_grid(outputs: Outputs, options: ViewOptions) -> Grid | None:
    layers = options.to_read(worst_layers(outputs), _USUAL_LAYERS)
    columns = [Column("Error enters at", "name"), Column("Op", "text"), Column("Adds"), Column("So far")]
    rows = [Row([each.name, each.op, spell_added(each), spell_error(each.error)]) for each in layers]
    return Grid(columns, rows) if rows else None


def spell_added(layer: LayerError) -> str:
    return f"{layer.added_broken:,} NaN or inf" if layer.added_broken else spell_error(layer.added_error)
