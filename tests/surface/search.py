"""Finding internal things by what they are, so that moving or renaming them changes no line."""

import functools
import importlib
import pkgutil


@functools.cache
def modules(package):
    root = importlib.import_module(package)
    names = [found.name for found in pkgutil.walk_packages(root.__path__, f"{package}.")]
    return [root, *(importlib.import_module(name) for name in names if not name.endswith(".__main__"))]


def find_all(wanted):
    """The values at the top of any module for which `wanted` is true, each once."""
    found = {}
    for module in [*modules("pbspy"), *modules("pbspy_plugins")]:
        for value in list(vars(module).values()):
            if wanted(value):
                found[id(value)] = value
    return list(found.values())


def find(what, wanted):
    found = find_all(wanted)
    if len(found) != 1:
        raise LookupError(f"tests/surface looks for {what}, and finds {found or 'none'}")
    return found[0]


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("pbspy")
