"""One of each thing that can be pickled, made by whichever version of autotape is imported.

The fixtures beside this file are what the releases wrote. To write one again, unpack its commit
somewhere and run this from the repository's root:

    PYTHONPATH=/somewhere python tests/pickles/samples.py 05d0770

The classes and functions of a user's program that the fixtures name are in `program.py`.
"""

import importlib
import inspect
import pathlib
import pickle
import pickletools
import re
import sys

import jax
import numpy as np

import autotape as at

HERE = pathlib.Path(__file__).parent
MATRIX = np.array([[2.0, 1.0], [1.0, 3.0]], np.float32)
NAMESPACES = """
distributed errors fft linalg nn random special testing numpy numpy.fft numpy.linalg numpy.random
scipy.integrate scipy.linalg scipy.optimize scipy.signal scipy.sparse scipy.sparse.linalg
scipy.special scipy.stats
""".split()
PUBLIC_MODULES = ["autotape", *(f"autotape.{name}" for name in NAMESPACES)]


def can_be_pickled(value):
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def public_objects(modules):
    """Each public object by its path, and each method of the classes of `autotape` itself."""
    yield "autotape.__array_namespace_info__", at.__array_namespace_info__
    for module in map(importlib.import_module, modules):
        for name in getattr(module, "__all__", dir(module)):
            if name[0] != "_" and not inspect.ismodule(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", value
                is_mirror = module.__name__.startswith(("autotape.numpy", "autotape.scipy"))
                if inspect.isclass(value) and not is_mirror:
                    for member in dir(value):
                        method = getattr(value, member, None)
                        is_ours = str(getattr(method, "__module__", "")).startswith("autotape")
                        if member[0] != "_" and hasattr(method, "__qualname__") and is_ours:
                            yield f"{module.__name__}.{name}.{member}", method


def raised_by(function):
    try:
        function()
    except Exception as error:
        return error


def values():
    """What the first release could already pickle."""
    x, w = at.asarray(MATRIX), at.Variable([1.0, 2.0], trainable=False, name="w")
    with jax.enable_x64(True):
        double = at.asarray(np.array([1 / 3]))
    generator = at.random.default_rng(7)
    generator.random()
    source = at.Variable(1.5)
    with at.Tape(persistent=True) as tape:
        y = at.floor(source)
    return {
        "tensor": x * 2,
        "narrow tensors": [at.asarray([1, 2], dtype) for dtype in (at.int8, at.bfloat16)],
        "64-bit tensor": double,
        "tied variables": [w, w],
        "uninitialised variable": at.Variable.uninitialized((2,), at.int32),
        "spec": at.TensorSpec((None, 3), at.int8),
        "generator": generator,
        "explanation": tape.explain(y, source),
        "forward operation": at.ForwardOperation("Neg", [x], [-x]),
        "factorizations": [getattr(at.linalg, name)(x) for name in "eig eigh qr svd".split()],
        "solutions": [at.linalg.slogdet(x), at.linalg.lstsq(x, x)],
        "unique": [at.unique_all(x), at.unique_counts(x), at.unique_inverse(x)],
        "errors": [raised_by(f) for f in (lambda: x.sum(4), lambda: x[0, 0, 0], lambda: x[5])],
        "stats": at.stats(),
        "limits": at.finfo(at.float32),
        "namespace info": at.__array_namespace_info__(),
        "traced program": at.function(at.sin).trace(at.TensorSpec((3,))),
        "bound methods": [x.sum, w.read],
    }


def trained_model():
    from tests.pickles import program

    model = program.Model()
    optimizer = at.Optimizer(program.MOMENTUM, model)
    program.train(model, optimizer)
    return model, optimizer


def programs():
    """What the second release added."""
    import autotape.numpy as anp
    import autotape.scipy as sp
    from tests.pickles import program

    registry = at.GradientRegistry(at.default_registry)
    registry.register("Sin", program.doubling_rule, none_indices=[0])
    registry.register_not_differentiable("Cos")
    bare = at.Module()
    bare.layers, bare.activation = [{"w": at.Variable(1.0)}], at.nn.relu
    array, rng = anp.array([[1 / 3, 0.0], [0.0, 2.0]]), anp.random.default_rng(3)
    rng.normal()
    return {
        "module": bare,
        "model and optimizer": trained_model(),
        "registry": registry,
        "derivatives": [
            at.grad(program.cube),
            at.jacobian(program.cube),
            at.hessian(program.cube),
            at.function(at.grad(at.checkpoint(program.cube))),
            at.grad(at.lift(program.cube)),
            at.grad(at.custom_gradient(program.cube_with_slope)),
        ],
        "value and gradient": at.value_and_grad(at.sin, registry=registry),
        "vmap": at.vmap(at.sum, 1),
        "sparse derivatives": [at.sparse_jacobian(program.cube), at.sparse_hessian(at.prod)],
        "wrong derivative": raised_by(program.check_a_wrong_rule),
        "nonlinear rule": raised_by(program.transpose_a_nonlinear_rule),
        "array": array,
        "scalar": array.sum(),
        "flat": array.flat,
        "numpy generators": [rng, anp.random.RandomState(3)],
        "vectorized": anp.vectorize(program.cube),
        "sparse": [getattr(sp.sparse, f"{kind}_array")(array) for kind in ("coo", "csr", "csc")],
        "sparse constants": [sp.sparse.lil_array(MATRIX), sp.sparse.dok_matrix(MATRIX)],
        "frozen distribution": sp.stats.norm(1.0, scale=2.0),
    }


def write_fixtures(commit):
    is_first = not hasattr(at, "Module")
    modules = [m for m in PUBLIC_MODULES if not (is_first and ("numpy" in m or "scipy" in m))]
    # What was pickled by a public name opens as long as that name is public.
    names = {
        path: value
        for path, value in public_objects(modules)
        if can_be_pickled(value) and private_names_in(pickle.dumps(value))
    }
    samples = values() if is_first else values() | programs()
    (HERE / f"{commit}_names.pickle").write_bytes(pickle.dumps(names))
    (HERE / f"{commit}_samples.pickle").write_bytes(pickle.dumps(samples))
    if not is_first:
        at.save(HERE / f"{commit}.state", trained_model())


def names_in(data):
    """The module and the name of each class or function that a pickle refers to."""
    strings, memo = [], {}
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "GLOBAL":
            yield tuple(argument.split(" "))
        elif opcode.name == "STACK_GLOBAL":
            yield strings[-2], strings[-1]
        if opcode.name == "MEMOIZE":
            memo[len(memo)] = strings[-1]
        elif opcode.name.endswith("GET"):
            strings.append(memo.get(argument))
        elif opcode.name != "FRAME":
            strings.append(argument)


def private_names_in(data):
    return {
        f"{module}:{name}"
        for module, name in names_in(data)
        if module.partition(".")[0] == "autotape"
        if module not in PUBLIC_MODULES or re.search(r"\b_(?!_)", name)
    }


if __name__ == "__main__":
    sys.path.append(str(HERE.parents[1]))  # Last, so that the release's autotape is the one found
    write_fixtures(sys.argv[1])
