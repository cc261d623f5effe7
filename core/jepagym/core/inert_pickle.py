"""Reading CIFAR's pickled batches without running anything that they name."""

import io
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Described:
    """Stands in for each NumPy constructor that a pickled array names, and only records what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments: tuple[Any, ...] = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def array(self) -> NDArray[Any]:
        if self.state is None:  # protocol 5
            content, kind, shape, order = self.arguments
        else:
            _, shape, kind, fortran, content = self.state
            order = "F" if fortran else "C"
        code = kind.arguments[0]
        return np.frombuffer(content, code.decode() if isinstance(code, bytes) else code).reshape(shape, order=order)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return Described
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes under protocol 2
            return lambda text, encoding: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it names {module}.{name}, and code in a data file is never run")


def load_batch(content: bytes) -> dict[str, Any]:
    batch = _Unpickler(io.BytesIO(content), encoding="bytes").load()
    return {
        key.decode() if isinstance(key, bytes) else key: value.array() if isinstance(value, Described) else value
        for key, value in batch.items()
    }
