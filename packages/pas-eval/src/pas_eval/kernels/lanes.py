"""A numba type for 32 float32 values that stay in SIMD registers, and its operations.

LLVM vectorizes only innermost loops, so a plain kernel must load and store its running maximum for
every class. With this type the maximum stays in registers, which halves the time of
`update_running_argmax`. LLVM maps the type to the processor's vector registers.

numba's cache does not detect an edit here: touch nearest_prototype.py after one.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

LANES = 32

_VECTOR = ir.VectorType(ir.FloatType(), LANES)

type _Lowering = tuple[Any, Callable[..., Any]]
# A kernel calls an intrinsic without its first parameter, which its signature cannot express.
intrinsic: Callable[[Callable[..., _Lowering]], Callable[..., Any]] = extending.intrinsic


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        models.PrimitiveModel.__init__(self, manager, numba_type, _VECTOR)


register_model(_Lanes)(_LanesModel)
_lanes = _Lanes()


def _compute_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [arguments[1]])


@intrinsic
def load_vector(typing: Any, array: Any, index: Any) -> _Lowering:
    """Load `array.reshape(-1, LANES)[index]` of a contiguous float32 array, unchecked."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_compute_address(context, builder, signature, arguments), align=4)

    return _lanes(array, types.intp), generate_code


@intrinsic
def store_vector(typing: Any, array: Any, index: Any, values: Any) -> _Lowering:
    """Store `values` at `array.reshape(-1, LANES)[index]`, unchecked."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(
            arguments[2], _compute_address(context, builder, signature, arguments), align=4
        )

    return types.void(array, types.intp, _lanes), generate_code


@intrinsic
def broadcast_scalar(typing: Any, value: Any) -> _Lowering:
    """Return a vector with `value` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float32), generate_code


@intrinsic
def add_vectors(typing: Any, left: Any, right: Any) -> _Lowering:
    """Return `left + right`."""
    return _lanes(_lanes, _lanes), lambda context, builder, signature, operands: builder.fadd(
        *operands
    )


@intrinsic
def multiply_vectors(typing: Any, left: Any, right: Any) -> _Lowering:
    """Return `left * right`."""
    return _lanes(_lanes, _lanes), lambda context, builder, signature, operands: builder.fmul(
        *operands
    )


@intrinsic
def select_where_greater(
    typing: Any, left: Any, right: Any, if_true: Any, if_false: Any
) -> _Lowering:
    """Return `np.where(left > right, if_true, if_false)`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return _lanes(_lanes, _lanes, _lanes, _lanes), generate_code
