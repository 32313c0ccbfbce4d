"""`help()` documents every parameter of the public API."""

import inspect
import re

import pytest

import pas_eval
import pas_store
import pas_train


def is_method(value):
    is_function = inspect.isfunction(value) or inspect.ismethod(value)
    return is_function and value.__name__ != "<lambda>"


def iter_public_callables(package):
    for name in package.__all__:
        value = getattr(package, name)
        if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
            continue
        yield name, value
        if inspect.isclass(value):
            for method_name, method in inspect.getmembers(value, is_method):
                is_pas_method = (getattr(method, "__module__", None) or "").startswith("pas_")
                if is_pas_method and not method_name.startswith("_"):
                    yield f"{name}.{method_name}", method


def find_undocumented_parameters(function):
    documented = re.findall(r"^ +\*{0,2}(\w+): ", inspect.getdoc(function) or "", re.MULTILINE)
    return set(inspect.signature(function).parameters) - {"self", *documented}


PUBLIC_CALLABLES = {
    f"{package.__name__}.{name}": value
    for package in (pas_store, pas_train, pas_eval)
    for name, value in iter_public_callables(package)
}


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_docstring_documents_every_parameter(name):
    assert inspect.getdoc(PUBLIC_CALLABLES[name])
    assert not find_undocumented_parameters(PUBLIC_CALLABLES[name])


def test_parameter_that_is_only_mentioned_is_undocumented():
    def add_numbers(first, second):
        """Add `second`.

        Args:
            first: A number.
        """

    assert find_undocumented_parameters(add_numbers) == {"second"}
