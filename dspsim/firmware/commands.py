"""Translate the instructions of a queue to C statements."""

from collections.abc import Iterator, Sequence
from string.templatelib import Template

from dspsim.firmware.epilogues import define_epilogue
from dspsim.firmware.kernels import KernelInstance, define_parameters, select_kernel
from dspsim.firmware.printer import Block, Statement
from dspsim.firmware.simplifier import Simplifier
from dspsim.firmware.syntax import Definitions, DType, format_literal, get_c_type
from dspsim.ir.expression import Index
from dspsim.ir.program import Call, Command, Copy, Decode, Fill, Move, Region


class CommandTranslator:
    """Also records what the runtime must provide for the commands that it has translated."""

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self.simplifier = Simplifier()
        self.kernels: dict[KernelInstance, None] = {}
        self.dtypes: dict[DType, None] = {}
        self.has_decoder = False
        self.max_rank = self.max_input_count = 1

    def translate_command(self, command: Command | Fill) -> Sequence[Statement]:
        if self.simplifier.find_maximum(command.condition) <= 0:
            return []
        statements: Sequence[Statement]
        match command:
            case Fill():
                statements = [self._translate_fill(command)]
            case Copy() | Move():
                statements = [self._translate_copy(command)]
            case Decode():
                statements = self._translate_decode(command)
            case Call():
                statements = list(self._translate_call(command))
            case _:
                return []
        if self.simplifier.find_minimum(command.condition) > 0:
            return statements
        return [Block(t"if ({command.condition} > 0)", statements)]

    def _select_axes(self, region: Region, axes: Sequence[int]) -> tuple[list[Index], list[Index]]:
        self.max_rank = max(self.max_rank, len(axes))
        self.dtypes[region.dtype] = None
        return [region.shape[a] for a in axes], [region.strides_bytes[a] for a in axes]

    def _list_long_axes(self, region: Region) -> list[int]:
        return [
            a
            for a, extent in enumerate(region.shape)
            if self.simplifier.simplify_index(extent) != 1
        ]

    def _translate_fill(self, fill: Fill) -> Template:
        region, long_axes = fill.target, self._list_long_axes(fill.target)
        axes = [a for a, margins in enumerate(fill.margins) if a in long_axes or margins != (0, 0)]
        shape, strides = self._select_axes(region, axes)
        leading, trailing = ([fill.margins[axis][side] for axis in axes] for side in (0, 1))
        value = f"&({get_c_type(region.dtype)}){{{format_literal(fill.value, region.dtype)}}}"
        return (
            t"fill_margins(&(Fill){{\n"
            t"    .target = {_format_address(region)}, .value = {value}, "
            t".item_bytes = {region.dtype.itemsize},\n"
            t"    .rank = {len(axes)}, .shape = {shape}, .strides = {strides},\n"
            t"    .leading_margins = {leading}, .trailing_margins = {trailing}}});"
        )

    def _translate_copy(self, command: Copy | Move) -> Template:
        source, target = command.source, command.target
        source_address, target_address = _format_address(source), _format_address(target)
        if isinstance(command, Copy) and source.strides_bytes == target.strides_bytes == (1,):
            size_bytes = source.shape[0]
            return t"start_contiguous_copy(lane, {target_address}, {source_address}, {size_bytes});"
        axes = self._list_long_axes(source)
        shape, source_strides = self._select_axes(source, axes)
        _, target_strides = self._select_axes(target, axes)
        function = "start_copy(lane, " if isinstance(command, Copy) else "move_region("
        return (
            t"{function}&(Copy){{\n"
            t"    .source = {source_address}, .source_strides = {source_strides},\n"
            t"    .target = {target_address}, .target_strides = {target_strides},\n"
            t"    .item_bytes = {source.dtype.itemsize}, .rank = {len(axes)}, .shape = {shape}}});"
        )

    def _format_tile(self, region: Region, axes: Sequence[int]) -> Template:
        shape, strides = self._select_axes(region, axes)
        return t"{(_format_address(region), len(axes), shape, strides)}"

    def _translate_decode(self, decode: Decode) -> list[Template]:
        self.has_decoder = True
        layout = "sparse" if decode.cost.variant.skip_zeros else "dense"
        tables, stream = _format_address(decode.tables), _format_address(decode.source)
        tile = self._format_tile(decode.target, range(len(decode.target.shape)))
        return [t"decode_{layout}_tile({tables}, {stream},\n    &(Tile){tile});"]

    def _translate_call(self, call: Call) -> Iterator[Template]:
        kernel, spec, input_count = select_kernel(call), call.kernel, len(call.inputs)
        self.kernels[kernel] = None
        self.max_rank = max(self.max_rank, len(call.bounds))
        self.max_input_count = max(self.max_input_count, input_count)
        input_dtypes = [region.dtype for region in call.inputs]
        epilogue = define_epilogue(
            spec.epilogue, input_dtypes, kernel.result, call.output.dtype, self._definitions
        )
        parameters = define_parameters(call, kernel, self._definitions)
        starts, extents = ([interval[side] for interval in call.bounds] for side in (0, 1))
        is_first, is_last = map(self._format_flag, (call.is_first, call.is_last))
        yield t"{kernel.name}(&(KernelCall){{"
        yield t"    .dimension_count = {len(starts)}, .starts = {starts}, .extents = {extents},"
        if call.inputs:
            yield t"    .input_count = {input_count}, .inputs = (const Tile[]){{"
            for region, axes in zip(call.inputs, spec.input_axes):
                yield t"        {self._format_tile(region, axes)},"
            yield t"    }},"
        yield t"    .output = &(Tile){self._format_tile(call.output, spec.output_axes)},"
        accumulators = self._format_tile(call.accumulators or call.output, spec.output_axes)
        yield t"    .accumulators = &(Tile){accumulators},"
        yield t"    .is_first = {is_first}, .is_last = {is_last}, .epilogue = {epilogue},"
        yield t"}}, {parameters});"

    def _format_flag(self, index: Index) -> Template:
        return t"true" if self.simplifier.find_minimum(index) > 0 else t"{index} > 0"


def _format_address(region: Region) -> Template:
    return t"{region.memory.upper()}({region.address})"
