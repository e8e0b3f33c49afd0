"""What the package exports, and what importing it costs."""

import ast
import inspect
import pkgutil
import subprocess
import sys
from importlib import metadata, resources

import pytest

import credibly


def loaded_by(code):
    """The top-level modules in a fresh interpreter after `code`."""
    script = f"{code}\nimport sys; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {name.partition(".")[0] for name in done.stdout.split()}


def test_importing_the_package_loads_nothing_heavy():
    heavy = {"jax", "numpy", "numpyro", "pandas", "scipy", "xarray", "rich", "typer"}
    assert loaded_by("import credibly; credibly.Verdict, credibly.InputError") & heavy == set()


def test_fitting_loads_no_table_or_storage_library_and_leaves_jax_in_float32():
    code = (
        "import credibly, jax; credibly.fit, credibly.from_numpyro, credibly.load\n"
        "assert not jax.config.jax_enable_x64"
    )
    assert loaded_by(code) & {"pandas", "xarray", "h5py", "arviz_stats", "matplotlib"} == set()


@pytest.mark.parametrize("name", credibly.__all__)
def test_each_export_resolves_and_is_documented(name):
    export = getattr(credibly, name)
    assert export.__name__ == name
    assert export.__doc__
    assert name in dir(credibly)


def test_type_checkers_are_told_of_the_same_exports():
    tree = ast.parse(inspect.getsource(credibly))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    told = {alias.asname: node.module for node in imports for alias in node.names if alias.asname}
    assert told.keys() == {*credibly.__all__, *credibly._NAMESPACES, "sklearn"}
    assert all(told[name] == f"credibly.{home}" for name, home in credibly._HOMES.items())


def test_the_namespaces_need_no_import_of_their_own():
    code = "import credibly as cb; cb.models.topics, cb.nodes.Normal; assert 'models' in dir(cb)"
    assert loaded_by(code) & {"pandas", "sklearn"} == set()


def test_an_unknown_attribute_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'sample'"):
        credibly.sample  # noqa: B018


def test_no_submodule_can_replace_an_export():
    submodules = {module.name for module in pkgutil.iter_modules(credibly.__path__)}
    assert submodules & set(credibly.__all__) == set()


def test_the_package_is_marked_as_typed():
    assert resources.files(credibly).joinpath("py.typed").is_file()


def test_the_version_is_the_installed_one():
    assert credibly.__version__ == metadata.version("credibly")


def test_every_blas_has_one_thread_in_a_fit():
    code = (
        "import credibly, threadpoolctl; credibly.fit\n"
        "from credibly.methods.numerics import numerics\n"
        "import scipy.optimize\n"
        "with numerics(): assert {x['num_threads'] for x in threadpoolctl.threadpool_info()} == {1}"
    )
    assert "scipy" in loaded_by(code)
