"""What a saved Gaussian process holds: its rows if it is exact, and otherwise their summary."""

from dataclasses import asdict
from typing import Any

import numpy as np

from priorfit.data.columns import Chunk, Labels, Origin, Place
from priorfit.design.formula import parse
from priorfit.fits.storage import Archive, Contents, Saved, contents_of, read_saved, require
from priorfit.priors.kernels import checked_setting, parse_kernel
from priorfit.priors.text import parse_prior
from priorfit.processes.approximation import Resolution
from priorfit.processes.covariance import Scales
from priorfit.processes.evidence import Observations
from priorfit.processes.fitting import Fitted, Specification, mean_formula


def process_contents(fitted: Fitted) -> Contents:
    spec, data, rows = fitted.spec, fitted.data, fitted.rows
    header, arrays = contents_of(Saved(spec.design, spec.tally, spec.priors, None, None))
    own: dict[str, Any] = {
        "formula": spec.text,
        "inputs": [variable.label for variable in spec.design.formula.inputs],
        "mean": spec.mean,
        "kernel": repr(spec.kernel),
        "scales": asdict(spec.scales),
        "settings": {
            k: v if v is None or isinstance(v, float) else repr(v) for k, v in spec.settings.items()
        },
        "modes": [mode.tolist() for mode in fitted.modes],
        "converged": bool(fitted.converged),
        "resolution": fitted.resolution and asdict(fitted.resolution),
    }
    if data.mix is not None:
        own["rows"] = len(data.y)
        arrays |= {"nodes.f64": data.nodes, "rows.f64": np.column_stack([data.mix, data.H, data.y])}
    elif rows:
        own |= {
            "numbers": list(rows.numbers),
            "labels": {k: v.levels for k, v in rows.labels.items()},
        }
        arrays["rows.f64"] = np.array(list(rows.numbers.values()), np.float64)
        arrays["codes.i64"] = np.array([column.codes for column in rows.labels.values()])
    return header | {"process": own}, arrays


def read_process(archive: Archive) -> Fitted:
    own = archive.header["process"]
    formula = mean_formula(parse(own["formula"], tuple(map(str, own["inputs"]))), own["mean"])
    saved, scales = read_saved(archive, formula), own["scales"]
    spec = Specification(
        own["formula"],
        own["mean"],
        saved.design,
        saved.tally,
        parse_kernel(own["kernel"]),
        Scales(
            float(scales["response"]),
            float(scales["noise"]),
            *(tuple(map(float, scales[k])) for k in ("middle", "span")),
        ),
        {
            k: checked_setting(k, parse_prior(v) if isinstance(v, str) else v)
            for k, v in own["settings"].items()
        },
        saved.priors,
    )
    layout, modes = spec.layout, np.array(own["modes"], np.float64)
    n, free = (
        layout.model.n,
        [each for each in layout.cov.parameters if not isinstance(each.setting, float)],
    )
    require(modes.shape[1:] == (len(free),) and np.isfinite(modes).all())
    if own["resolution"]:
        resolution = Resolution(**own["resolution"])
        m, count = resolution.nodes, own["rows"]
        rows = archive.array("rows.f64", count, m + layout.basis.shape[1])
        nodes, log_weight = (
            archive.array("nodes.f64", m, len(formula.inputs)),
            float(layout.model.summary.log_weight[0]),
        )
        data = Observations(
            nodes,
            rows[:, :m],
            rows[:, m:-1],
            rows[:, -1],
            np.ones(count),
            layout.prior,
            n - count,
            log_weight,
        )
        return Fitted(spec, data, None, list(modes), bool(own["converged"]), resolution)
    numbers = dict(
        zip(own["numbers"], archive.array("rows.f64", len(own["numbers"]), n), strict=True)
    )
    codes = archive.array("codes.i64", len(own["labels"]), n)
    labels = {
        name: Labels(at, tuple(map(str, levels)))
        for (name, levels), at in zip(own["labels"].items(), codes, strict=True)
    }
    chunk = Chunk(numbers, labels, saved.tally.account.kinds, Place(Origin(), range(n)))
    return Fitted(spec, layout.exact(chunk), chunk, list(modes), bool(own["converged"]), None)
