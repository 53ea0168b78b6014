"""The host's vector registers, and the LLVM instructions that use them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

Value = Any
"""An LLVM value."""

I32, I64 = ir.IntType(32), ir.IntType(64)


class _Host(NamedTuple):
    vector_bytes: int
    registers: int
    pair_product: str | None
    """The instruction that multiplies 16-bit integers and adds neighbouring products."""
    quad_product: str | None = None
    """The instruction that adds four products of uint8 and int8 to each 32-bit lane (VNNI)."""


def _detect_host() -> _Host:
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    hosts = {
        "+avx512bw": _Host(64, 32, "llvm.x86.avx512.pmaddw.d.512"),
        "+avx2": _Host(32, 16, "llvm.x86.avx2.pmadd.wd"),
        "+sse2": _Host(16, 16, "llvm.x86.sse2.pmadd.wd"),
        "+neon": _Host(16, 32, None),
    }
    present = features.split(",")
    host = next((host for name, host in hosts.items() if name in present), _Host(16, 16, None))
    if {32: "+avxvnni", 64: "+avx512vnni"}.get(host.vector_bytes) in present:
        return host._replace(quad_product=f"llvm.x86.avx512.vpdpbusd.{8 * host.vector_bytes}")
    return host


VECTOR_BYTES, REGISTERS, _PAIR_PRODUCT, QUAD_PRODUCT = _detect_host()


class Pointer(NamedTuple):
    """An address of numbers, aligned or not."""

    address: Value
    element: Any
    signed: bool

    @property
    def integer(self) -> bool:
        return isinstance(self.element, ir.IntType)


class VectorBuilder:
    """Writes instructions on vectors. Offsets are in bytes, and indices in items."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def offset_pointer(self, pointer: Pointer, offset: Value | int) -> Pointer:
        offset = I64(offset) if isinstance(offset, int) else offset
        return pointer._replace(address=self.builder.gep(pointer.address, [offset]))

    def index_pointer(self, pointer: Pointer, items: Value | int) -> Pointer:
        start = self.builder.bitcast(pointer.address, pointer.element.as_pointer())
        address = self.builder.gep(start, [I64(items) if isinstance(items, int) else items])
        return pointer._replace(address=self.builder.bitcast(address, cgutils.voidptr_t))

    def load_scalar(self, pointer: Pointer, index: Value | int = 0) -> Value:
        address, kind = self.index_pointer(pointer, index).address, pointer.element.as_pointer()
        return self.builder.load(self.builder.bitcast(address, kind), align=1)

    def load_vector(self, pointer: Pointer, lanes: int, count: Value | None = None) -> Value:
        """With a ``count``, lanes from there on are zero, and their memory is not touched."""
        kind = ir.VectorType(pointer.element, lanes)
        address = self.builder.bitcast(pointer.address, kind.as_pointer())
        if count is None:
            return self.builder.load(address, align=1)
        name = f"llvm.masked.load.{_format_type_suffix(kind)}.p0"
        return self._call_intrinsic(
            name, kind, address, I32(1), self._make_lane_mask(lanes, count), kind(None)
        )

    def store_vector(self, pointer: Pointer, value: Value, count: Value | None = None) -> None:
        address = self.builder.bitcast(pointer.address, value.type.as_pointer())
        if count is None:
            self.builder.store(value, address, align=1)
        else:
            name = f"llvm.masked.store.{_format_type_suffix(value.type)}.p0"
            mask = self._make_lane_mask(value.type.count, count)
            self._call_intrinsic(name, ir.VoidType(), value, address, I32(1), mask)

    @contextmanager
    def emit_loop(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        """A loop that LLVM must not unroll, which would spill registers and take time."""
        module = self.builder.module
        with cgutils.for_range_slice(self.builder, start, stop, I64(step)) as (index, _):
            yield index
            latch = self.builder.block
        hint = module.add_metadata(["llvm.loop.unroll.disable"])
        # LLVM requires a self-referential node, which add_metadata cannot create.
        node = ir.MDValue(module, [], str(len(module.metadata)))
        node.operands = (node, hint)
        latch.terminator.set_metadata("llvm.loop", node)

    def branch_on_remainder(self, remaining: Value, lanes: int) -> Iterator[Value | None]:
        """Write a loop's body twice, with each ``count``, as only AVX-512 masks moves for free."""
        full = self.builder.icmp_signed(">=", remaining, I64(lanes))
        with self.builder.if_else(full) as (full_branch, partial_branch):
            with full_branch:
                yield None
            with partial_branch:
                yield remaining

    def splat_scalar(self, value: Value, lanes: int) -> Value:
        first = self.builder.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
        return self.shuffle_lanes(first, first, [0] * lanes)

    def shuffle_lanes(self, a: Value, b: Value, lanes: list[int]) -> Value:
        return self.builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(lanes))

    def convert_lanes(self, value: Value, element: Any, signed: bool = True) -> Value:
        """Widen or narrow integers, widen floats, or convert between integers and floats."""
        builder, kind = self.builder, ir.VectorType(element, value.type.count)
        if value.type == kind:
            return value
        if not isinstance(value.type.element, ir.IntType):
            is_integer = isinstance(element, ir.IntType)
            return (builder.fptosi if is_integer else builder.fpext)(value, kind)
        if isinstance(element, ir.IntType):
            if element.width < value.type.element.width:
                return builder.trunc(value, kind)
            return (builder.sext if signed else builder.zext)(value, kind)
        return (builder.sitofp if signed else builder.uitofp)(value, kind)

    def add_vectors(self, a: Value, b: Value) -> Value:
        integer = isinstance(a.type.element, ir.IntType)
        return (self.builder.add if integer else self.builder.fadd)(a, b)

    def round_lanes(self, value: Value) -> Value:
        """Round half to even."""
        return self._call_intrinsic(
            f"llvm.rint.{_format_type_suffix(value.type)}", value.type, value
        )

    def multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        """``a * b + total``. An integer lane of ``a`` or ``b`` is a pair of 16-bit numbers."""
        builder, kind = self.builder, total.type
        if kind.element != I32:
            return self._call_intrinsic(
                f"llvm.fmuladd.{_format_type_suffix(kind)}", kind, a, b, total
            )
        if _PAIR_PRODUCT:
            pairs = ir.VectorType(ir.IntType(16), 2 * kind.count)
            halves = (builder.bitcast(value, pairs) for value in (a, b))
            return builder.add(total, self._call_intrinsic(_PAIR_PRODUCT, kind, *halves))
        for shift in (0, 16):
            halves = (builder.ashr(builder.shl(value, kind(shift)), kind(16)) for value in (a, b))
            total = builder.add(total, builder.mul(*halves))
        return total

    def add_quad_products(self, unsigned: Value, signed: Value, total: Value) -> Value:
        """Add to each lane the four products of its bytes in ``unsigned`` and in ``signed``."""
        builder, kind = self.builder, total.type
        if QUAD_PRODUCT:
            return self._call_intrinsic(QUAD_PRODUCT, kind, total, unsigned, signed)
        for shift in (0, 8, 16, 24):
            a = builder.lshr(builder.shl(unsigned, kind(shift)), kind(24))
            b = builder.ashr(builder.shl(signed, kind(shift)), kind(24))
            total = builder.add(total, builder.mul(a, b))
        return total

    def _make_lane_mask(self, lanes: int, count: Value) -> Value:
        limit = self.splat_scalar(self.builder.trunc(count, I32), lanes)
        return self.builder.icmp_signed("<", limit.type(list(range(lanes))), limit)

    def _call_intrinsic(self, name: str, result: Any, *arguments: Value) -> Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)


def _format_type_suffix(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def define_intrinsic(write: Callable[..., None]) -> Callable[..., None]:
    """Make ``write(vectors, ...)`` callable from kernels, which omit ``vectors``.

    An array, an array with an offset in bytes, or a dtype with an address reaches it as a
    ``Pointer``. None, with or without an address, reaches it as None.
    """

    def unpack_argument(context: Any, vectors: VectorBuilder, kind: Any, value: Value) -> Any:
        builder = vectors.builder
        if isinstance(kind, types.BaseTuple) and not isinstance(kind[0], types.Array):
            if kind[0] == types.none:
                return None
            address = builder.inttoptr(builder.extract_value(value, 1), cgutils.voidptr_t)
            dtype = kind[0].dtype
            return Pointer(address, context.get_data_type(dtype), getattr(dtype, "signed", True))
        if isinstance(kind, types.BaseTuple):
            parts = zip(kind, cgutils.unpack_tuple(builder, value))
            array, offset = (unpack_argument(context, vectors, *part) for part in parts)
            return vectors.offset_pointer(array, offset)
        if isinstance(kind, types.Array):
            data = context.make_array(kind)(context, builder, value).data
            element, signed = context.get_data_type(kind.dtype), getattr(kind.dtype, "signed", True)
            return Pointer(builder.bitcast(data, cgutils.voidptr_t), element, signed)
        return None if kind == types.none else value

    def generate_code(context: Any, builder: Any, call: Any, values: Any) -> Any:
        vectors = VectorBuilder(builder)
        arguments = zip(call.args[0], cgutils.unpack_tuple(builder, values[0]))
        write(vectors, *(unpack_argument(context, vectors, *argument) for argument in arguments))
        return context.get_dummy_value()

    def infer_signature(_: Any, *arguments: Any) -> Any:
        return types.void(types.StarArgTuple.from_types(arguments)), generate_code

    function: Callable[..., None] = intrinsic(infer_signature)
    return function
