"""One script per DVC stage."""

import atexit
import gc

# Or each stage spends up to a second at its end, searching torch's and MLflow's objects for garbage.
atexit.register(gc.freeze)
