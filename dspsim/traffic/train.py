"""``python -m dspsim.traffic.train DATA_DIR``."""

from dspsim.apps.traffic.train.command import app

app()
