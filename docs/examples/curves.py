"""Draws the learning curves of the other examples. Needs `pip install matplotlib`."""

import itertools
import json

import polyarray as pa


def draw(curves, picture, measure, title):
    """Draw lists of `(steps, score)` by their names. Those named with a `_` are faint."""
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6, 3.5), layout="constrained").subplots()
    styles = itertools.cycle(["-", "--", ":"])
    for name, points in curves.items():
        faint = {"color": "grey", "linewidth": 0.6}
        look = faint if name.startswith("_") else {"linestyle": next(styles), "linewidth": 2}
        axes.plot(*zip(*points), label=name, **look)
    axes.set(xlabel="environment steps", ylabel=measure, title=title)
    axes.legend()
    picture.parent.mkdir(parents=True, exist_ok=True)
    axes.figure.savefig(picture)


def plot(curve, picture, measure, title):
    """Draw this curve, with those that other backends drew into the same picture."""
    data = picture.with_suffix(".json")
    curves = json.loads(data.read_text()) if data.exists() else {}
    curves[pa.get_backend().name] = curve
    draw(dict(sorted(curves.items())), picture, measure, title)
    data.write_text(json.dumps(curves))
