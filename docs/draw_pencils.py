"""Draw the README's picture: python docs/draw_pencils.py."""

from pathlib import Path

from priorfit import Normal, example_path, mean

pencils = mean("length", data=example_path("pencils"), prior=Normal(6, 0.1), sigma=0.2)
pencils.plot().figure.savefig(Path(__file__).with_name("pencils.png"), dpi=110)
