"""Translate the scalar operations of an epilogue to a C function over one row of outputs."""

from collections.abc import Sequence

import numpy as np

from dspsim.firmware.syntax import (
    FLOAT32,
    FLOAT64,
    HALF_FLOAT_NAMES,
    Definitions,
    DType,
    format_literal,
    get_c_type,
    get_type_suffix,
)
from dspsim.ir.scalar import LIBM_NAMES, ScalarOperation

_INFIX_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_LOGICAL_FORMATS = {
    "logical_and": "{} && {}",
    "logical_or": "{} || {}",
    "logical_xor": "!{} != !{}",
    "logical_not": "!{}",
}
_ROUNDING_NAMES = ("floor", "ceil", "rint")
_EXACT_FLOAT_FUNCTIONS = {"absolute": "fabs"} | {n: n for n in (*_ROUNDING_NAMES, "sqrt", "fmod")}


def format_function(name: str, dtype: DType, *operands: str) -> str:
    """Format a function of ``UFUNC_NAMES`` or ``LIBM_NAMES`` on ``operands`` of type ``dtype``."""
    arguments, c_type = ", ".join(operands), get_c_type(dtype)
    if name in _LOGICAL_FORMATS:
        return _LOGICAL_FORMATS[name].format(*operands)
    if dtype.kind == "f":
        if name in _INFIX_OPERATORS:
            return f" {_INFIX_OPERATORS[name]} ".join(operands)
        if name == "negative":
            return f"-{arguments}"
        if name in LIBM_NAMES:
            return f"({c_type}){'pow' if name == 'power' else name}({arguments})"
        if name in _EXACT_FLOAT_FUNCTIONS:
            return f"{_EXACT_FLOAT_FUNCTIONS[name]}{'f' * (dtype == FLOAT32)}({arguments})"
        return f"{name}_{get_type_suffix(dtype)}({arguments})"
    if name in _INFIX_OPERATORS:
        # Unsigned arithmetic wraps, where signed overflow is undefined.
        unsigned = f"uint{max(32, 8 * dtype.itemsize)}_t"
        terms = f" {_INFIX_OPERATORS[name]} ".join(f"({unsigned}){operand}" for operand in operands)
        return f"({c_type})({terms}{' != 0' * (dtype.kind == 'b')})"
    if name in _ROUNDING_NAMES:
        return arguments
    return "false" if name == "isnan" else f"{name}_i64({arguments})"


def format_cast(operand: str, source: DType, target: DType) -> str:
    if source.name in HALF_FLOAT_NAMES:
        operand, source = f"decode_{source.name}({operand})", FLOAT32
    if target.name in HALF_FLOAT_NAMES:
        return f"encode_{target.name}({operand})"
    if target.kind == "b":
        return f"{operand} != 0"
    if source.kind == "f" and target.kind != "f":
        operand = f"truncate_to_integer({operand})"
    return f"({get_c_type(target)}){operand}"


def _format_element(operation: ScalarOperation, operand: str, dtype: DType) -> str:
    element = f"ELEMENT({get_c_type(dtype)}, {operand}, i)"
    return f"{element}.{operation.field}" if operation.field else element


def _format_value(
    operation: ScalarOperation, operand_dtypes: Sequence[DType], definitions: Definitions
) -> str:
    """Format an operation that does not access a tile."""
    name, dtype, parameters = operation.name, operation.dtype, operation.parameters
    operands = [f"v{index}" for index in operation.operands]
    if name == "constant":
        return format_literal(parameters[0], dtype)
    if name == "index":
        return f"({get_c_type(dtype)})get_layer_index(row, {int(parameters[0])}, i)"
    if name == "cast":
        return format_cast(operands[0], operand_dtypes[0], dtype)
    if name == "where":
        return "{} ? {} : {}".format(*operands)
    if name == "lookup":
        table = definitions.define_array("lookup_table", np.array(parameters, dtype))
        return f"{table}[maximum_i64(0, minimum_i64({operands[0]}, {len(parameters) - 1}))]"
    if name in ("quantize", "dequantize"):
        operands += [format_literal(value, FLOAT32) for value in parameters]
        if name == "dequantize":
            return f"dequantize({', '.join(operands)})"
        limits = np.iinfo(dtype.name)
        operands += [format_literal(value, FLOAT64) for value in (limits.min, limits.max)]
        return f"({get_c_type(dtype)})quantize({', '.join(operands)})"
    return format_function(name, operand_dtypes[0], *operands)


def define_epilogue(
    operations: Sequence[ScalarOperation],
    input_dtypes: Sequence[DType],
    result_dtype: DType,
    output_dtype: DType,
    definitions: Definitions,
) -> str:
    """Return the name of a function of the C type ``Epilogue``."""
    tiles, statements = {"output": "row->output"}, []
    for index, operation in enumerate(operations):
        if operation.name == "store":
            target = _format_element(operation, "output", output_dtype)
            statements.append(f"{target} = v{operation.operands[0]};")
            continue
        if operation.name == "result":
            tiles["result"] = "row->result"
            value = _format_element(operation, "result", result_dtype)
        elif operation.name == "load":
            number = int(operation.parameters[0])
            tiles[f"input{number}"] = f"row->inputs[{number}]"
            value = _format_element(operation, f"input{number}", input_dtypes[number])
        else:
            operand_dtypes = [operations[operand].dtype for operand in operation.operands]
            value = _format_value(operation, operand_dtypes, definitions)
        statements.append(f"const {get_c_type(operation.dtype)} v{index} = {value};")
    lines = [
        "(const Row *row) {",
        *(f"    const RowOperand {name} = {source};" for name, source in tiles.items()),
        "    for (index_t i = 0, count = row->count; i < count; i++) {",
        *(f"        {statement}" for statement in statements),
        "    }",
        "}",
    ]
    return definitions.add_definition("epilogue", "static void ", "\n".join(lines))
