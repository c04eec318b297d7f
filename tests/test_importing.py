import pathlib
import subprocess
import sys

SCRIPT = """
import gc, importlib, os, pkgutil, threading
import jax, numpy

def process_state():
    return (
        dict(jax.config.values), dict(os.environ), gc.get_threshold(), gc.isenabled(),
        threading.active_count(), numpy.geterr(),
    )

before = process_state()
import autotape
for module in pkgutil.walk_packages(autotape.__path__, "autotape."):
    importlib.import_module(module.name)
assert process_state() == before

# JAX refuses this once any backend has started.
jax.config.update("jax_num_cpu_devices", 3)
assert len(jax.devices("cpu")) == 3
jax.config.update("jax_enable_x64", True)
assert autotape.exp(1.0).dtype == autotape.float64
"""


def test_importing_starts_no_device_and_changes_no_setting():
    root = pathlib.Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=root, check=True, timeout=120)
