"""The report's pictures, each as the source of an <img>. They hold only numbers and our own words."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

BLUE, ORANGE, GREY = "#2f6fb5", "#e0762a", "#8b939c"
MOST_POINTS = 300
STYLE: Any = {
    "svg.fonttype": "none", "font.size": 9, "axes.spines.top": False, "axes.spines.right": False,
    "axes.edgecolor": GREY, "axes.grid": True, "grid.alpha": 0.25, "legend.frameon": False,
    "axes.axisbelow": True,
}  # fmt: skip


@rc_context(STYLE)
def curve(training: list[tuple[int, float]], held_out: list[tuple[int, float]]) -> str:
    figure, axes = _figure()
    if training:
        # A long run is drawn as the means of equal stretches.
        points = np.array(
            [part.mean(0) for part in np.array_split(np.array(training), min(len(training), MOST_POINTS))]
        )
        axes.plot(
            *points.T, color=BLUE, linewidth=1.2, marker="." if len(points) < 3 else "", label="training"
        )
    if held_out:
        axes.plot(*np.array(held_out).T, "o--", color=ORANGE, markersize=4, linewidth=1, label="held out")
        axes.legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=2, borderpad=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set_xlabel("step")
    return _source(figure)


@rc_context(STYLE)
def histogram(before: list[float], after: list[float]) -> str:
    figure, axes = _figure()
    axes.hist([before, after], 12, color=[GREY, BLUE], label=["before", "after"])
    axes.legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=2, borderpad=0)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.set_xlabel("reward")
    return _source(figure)


def _figure() -> tuple[Figure, Any]:
    figure = Figure((3.6, 2.2))
    axes = figure.add_axes((0.16, 0.2, 0.8, 0.68))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    return figure, axes


def _source(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
