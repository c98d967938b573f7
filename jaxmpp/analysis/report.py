"""One self-contained HTML page about a sweep."""

import base64
import html
import json
import math
import os
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd
import xarray as xr

from jaxmpp.analysis import plots
from jaxmpp.analysis.figures import Figure
from jaxmpp.analysis.statistics import own_metrics, readable, summary, without_failures
from jaxmpp.core.disk import atomic

_NOT_PANELS = ("learner", "seed", "episode")
_FEW_PANELS = 12
_PAGE = Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>$title</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .3rem .7rem; text-align: left; border-bottom: 1px solid #ddd }
pre, .table { overflow-x: auto }
.warning { background: #fff3cd; padding: .6rem 1rem }
</style>
<body><h1>$title</h1>
$body
</body>
</html>
""")


def plottable(results: xr.Dataset) -> xr.Dataset:
    """The results, with the longest axes cut to their first values until few panels are left."""
    sizes = {axis: n for axis, n in results.regret.sizes.items() if axis not in _NOT_PANELS}
    while np.prod(list(sizes.values())) > _FEW_PANELS:
        sizes[max(sizes, key=sizes.__getitem__)] -= 1
    if "learner" in results.dims:
        sizes["learner"] = plots.MOST_LINES
    return results.isel({axis: slice(size) for axis, size in sizes.items()})


def report(results: xr.Dataset, path: str | os.PathLike, title: str = "Regret study") -> None:
    """Write the summary, the plots and the study's settings to a page that needs no other file."""
    shown = plottable(results)
    notes = [results.attrs[name] for name in ("missing", "failed") if name in results.attrs]
    if shown.regret.shape != results.regret.shape:
        notes.append("The plots show only the first values of the longest axes. The table has all.")
    parts = [
        *(f'<p class="warning">{html.escape(note)}</p>' for note in notes),
        "<h2>Summary</h2><p>Brackets are 95% intervals over seeds. The exponent is the log-log "
        "slope of mean regret over the last decade: 0.5 for √T, and 1 for no learning.</p>",
        _table(readable(summary(results))),
        "<h2>Regret and persuasiveness</h2>",
        _image(plots.plot_regret(shown), "Regret and violations"),
        _image(plots.plot_regret(shown, log=True), "The same on logarithmic axes"),
    ]
    for name in own_metrics(results):
        if shown[name].size <= plots.MOST_PANELS * shown.regret.size // _panels(shown):
            parts += [
                f"<h2>{html.escape(name)}</h2>",
                _image(plots.plot_metric(shown, name), "Metric"),
            ]
    for axis in shown.regret.dims:
        if axis not in ("env", "learner", "seed", "episode") and shown.sizes[axis] > 1:
            parts += [
                f"<h2>{html.escape(str(axis))}</h2>",
                _image(plots.plot_ablation(shown, str(axis)), "Ablation"),
            ]
    if "noise" in shown and shown.noise.notnull().any():
        fewer = (
            shown.head(learner=plots.MOST_PANELS // _panels(shown))
            if "learner" in shown.dims
            else shown
        )
        parts += [
            "<h2>Where the regret comes from</h2>",
            _image(plots.plot_decomposition(fewer), "Its four terms"),
        ]
    if "uncovered" in results:
        missed = without_failures(results).uncovered.isel(episode=-1, drop=True)
        share = (
            (missed > 0)
            .where(missed.notnull())
            .mean("seed")
            .rename("seeds whose region ever missed the prior")
        )
        parts += ["<h2>Coverage</h2>", _table(share.to_series().map("{:.1%}".format).reset_index())]
    if "study" in results.attrs:
        settings = html.escape(
            json.dumps(json.loads(results.attrs["study"]), indent=1, ensure_ascii=False)
        )
        parts += [
            "<h2>Provenance</h2>",
            _table(pd.DataFrame(json.loads(results.attrs["machines"]))),
        ]
        parts.append(f"<details><summary>The study</summary><pre>{settings}</pre></details>")
    page = _PAGE.substitute(title=html.escape(title), body="\n".join(parts))
    with atomic(Path(path)) as file:
        file.write(page.encode())


def _panels(results: xr.Dataset) -> int:
    return math.prod(n for axis, n in results.regret.sizes.items() if axis not in _NOT_PANELS)


def _table(table: pd.DataFrame) -> str:
    return f'<div class="table">{table.to_html(index=False, border=0, escape=True)}</div>'


def _image(figure: Figure, description: str) -> str:
    encoded = base64.b64encode(figure._repr_png_()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{encoded}">'
