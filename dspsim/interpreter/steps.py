"""Lower each command to steps: compiled ones where they exist, and otherwise a Python function."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dspsim.interpreter.assembler import Assembler
from dspsim.interpreter.memory import MemoryState
from dspsim.ir.commands import CommandSite
from dspsim.ir.expression import Index, take_minimum
from dspsim.ir.graph import Array
from dspsim.ir.kernel_spec import ContractionParameters
from dspsim.ir.loop_nest import KernelArguments
from dspsim.ir.program import Call, Copy, Decode, Fill, Move, Program, Region
from dspsim.ir.view import Storage
from dspsim.kernels.borders import compile_fill, compile_move
from dspsim.kernels.conv import list_convolution_scalars, select_convolution
from dspsim.kernels.copy import get_copy_address
from dspsim.kernels.dispatch import bind_kernel
from dspsim.kernels.finish import compile_finish, list_finish_scalars
from dspsim.kernels.fused_epilogue import is_plain_store, match_epilogue
from dspsim.kernels.native import get_step_address


class StepEmitter:
    def __init__(
        self, program: Program, memory: MemoryState, captured: Mapping[Storage, Array]
    ) -> None:
        """Calls also write their finished outputs to the byte arrays in ``captured``."""
        self.assembler = Assembler()
        self._program, self._memory, self._copy_address = program, memory, get_copy_address()
        self._captured = {each: memory.add_memory(array[None]) for each, array in captured.items()}

    def emit_site(self, site: CommandSite) -> None:
        encode_region, add_step = self._memory.encode_region, self.assembler.add_step
        for fill in site.fills:
            self._emit_fill(fill)
        match command := site.command:
            case Copy():
                regions = encode_region(command.target) + encode_region(command.source)
                add_step(self._copy_address, command.condition, 2, regions)
            case Move():
                regions = encode_region(command.target) + encode_region(command.source)
                address = get_step_address(compile_move())
                add_step(address, command.condition, 2, [*regions, self._copy_address])
            case Call():
                if not self._emit_contraction(command):
                    self._emit_python_call(command)
            case Decode():
                self._emit_decode(command)
        self.assembler.end_site()

    def _emit_fill(self, fill: Fill) -> None:
        value_bytes = np.array(fill.value).astype(fill.target.dtype).tobytes()
        value = int(np.frombuffer(value_bytes.ljust(8, b"\0"), np.int64)[0])
        margins = itertools.chain.from_iterable(fill.margins)
        arguments = [*self._memory.encode_region(fill.target), *margins, value, self._copy_address]
        self.assembler.add_step(get_step_address(compile_fill()), fill.condition, 1, arguments)

    def _encode_capture(self, call: Call) -> list[Index]:
        """The region of the captured tensor that the call's output corresponds to, if any."""
        view, accesses, _ = self._program.source_map[call.source_index].output
        if view.storage not in self._captured:
            return []
        item_bytes = view.storage.dtype.itemsize
        offset: Index = view.offset
        for access, stride in zip(accesses, view.strides):
            start = 0 if access.dim is None else call.bounds[access.dim].start
            offset = offset + (start * access.stride + access.offset) // access.divisor * stride
        strides = [a.step * stride * item_bytes for a, stride in zip(accesses, view.strides)]
        header = [offset * item_bytes, item_bytes, len(strides), self._captured[view.storage]]
        return [*header, *call.output.shape, *strides]

    def _emit_contraction(self, call: Call) -> bool:
        """Emit compiled steps if ``call`` is a dense convolution with a common epilogue."""
        spec, parameters = call.kernel, call.kernel.parameters
        if (
            not isinstance(parameters, ContractionParameters)
            or len(spec.output_axes) != 6
            or parameters.has_centered_weights
            or call.sparse_input
            or not call.cost
        ):
            return False
        x, w, accumulators = *call.inputs[:2], call.accumulators or call.output
        epilogue = match_epilogue(spec.epilogue)
        needs_conversion = (
            w.dtype != np.float32 or spec.is_reproducible
            if accumulators.dtype.kind == "f"
            else accumulators.dtype.itemsize != 4 * x.dtype.itemsize
        )
        if epilogue is None or needs_conversion:
            return False
        encode_region, assembler = self._memory.encode_region, self.assembler
        channel_count, input_count = (dim.size for dim in call.cost.workload.dims[-2:])
        zero_address: Index = 0
        if parameters.weight_zero_points:
            assembler.objects.append(table := np.array(parameters.weight_zero_points, np.int32))
            entry = call.bounds[4].start * channel_count + call.bounds[5].start
            zero_address = entry * table.itemsize + table.ctypes.data
        # In the weights' memory order, spliced operands are contiguous and need no copy.
        window_axes = sorted((1, 2, 3), key=spec.input_axes[1].__getitem__)
        order = (0, *window_axes, 4, 5)
        operands = zip((x, w, accumulators), (*spec.input_axes[:2], spec.output_axes))
        arguments = [
            value
            for region, axes in operands
            for value in encode_region(region, tuple(axes[axis] for axis in order))
        ]
        arguments += list_convolution_scalars(
            [parameters.strides[axis - 1] for axis in window_axes],
            [parameters.dilations[axis - 1] for axis in window_axes],
            1 - call.is_first,
            parameters.input_zero_point,
            zero_address,
            channel_count,
        )
        step = select_convolution(
            x.dtype,
            w.dtype,
            accumulators.dtype,
            input_count,
            channel_count,
            bool(parameters.weight_zero_points),
        )
        assembler.add_step(get_step_address(step), call.condition, 3, arguments)

        is_last = take_minimum(call.condition, call.is_last)
        if call.accumulators or not is_plain_store(spec.epilogue):
            output = encode_region(call.output, spec.output_axes)
            arguments = output + encode_region(accumulators, spec.output_axes)
            for index in epilogue.input_indices:
                arguments += (
                    output
                    if index is None
                    else encode_region(call.inputs[index], spec.input_axes[index])
                )
            dtypes = (None if i is None else call.inputs[i].dtype for i in epilogue.input_indices)
            step = compile_finish(epilogue.output_dtype, accumulators.dtype, *dtypes)
            assembler.objects.append(epilogue)
            arguments += list_finish_scalars(epilogue.constants, epilogue.table)
            assembler.add_step(get_step_address(step), is_last, 5, arguments)
        if capture := self._encode_capture(call):
            assembler.add_step(self._copy_address, is_last, 2, capture + encode_region(call.output))
        return True

    def _encode_regions(self, regions: Sequence[Region]) -> tuple[list[Index], list[int]]:
        """Return the concatenated regions, and the offset of each."""
        encoded = [self._memory.encode_region(region) for region in regions]
        offsets = list(itertools.accumulate(map(len, encoded[:-1]), initial=0))
        return list(itertools.chain.from_iterable(encoded)), offsets

    def _emit_python_call(self, call: Call) -> None:
        run_kernel, decode_region = bind_kernel(call.kernel), self._memory.decode_region
        regions, input_count = [*call.inputs, call.output], len(call.inputs)
        if call.accumulators:
            regions.append(call.accumulators)
        sparse_index, sparse_bytes = call.sparse_input or (None, 0)
        if sparse_index is not None:
            from dspsim.kernels.sparse import SparseTile

            regions[sparse_index] = _make_byte_region(call.inputs[sparse_index], sparse_bytes)
        sparse_shape = () if sparse_index is None else call.inputs[sparse_index].shape
        arguments, offsets = self._encode_regions(regions)
        operands = [(offset, region.dtype) for offset, region in zip(offsets, regions)]
        capture_offset, capture = len(arguments), self._encode_capture(call)
        arguments += (*capture, *sparse_shape, call.is_first, call.is_last)
        bounds_offset = len(arguments)
        arguments += (edge for start, extent in call.bounds for edge in (start, start + extent))

        def run_call(values: list[int], unit: int) -> None:
            arrays: list[Any] = [
                decode_region(values, offset, unit, dtype) for offset, dtype in operands
            ]
            if sparse_index is not None:
                shape = tuple(values[capture_offset + len(capture) : bounds_offset - 2])
                dtype = call.inputs[sparse_index].dtype
                arrays[sparse_index] = SparseTile(arrays[sparse_index], shape, dtype)
            bounds = tuple(zip(values[bounds_offset::2], values[bounds_offset + 1 :: 2]))
            is_first, is_last = values[bounds_offset - 2] > 0, values[bounds_offset - 1] > 0
            inputs, output = arrays[:input_count], arrays[input_count]
            run_kernel(KernelArguments(bounds, inputs, output, arrays[-1], is_first, is_last))
            if capture and is_last:
                decode_region(values, capture_offset, 0, output.dtype)[...] = output

        self.assembler.add_python_step(run_call, call.condition, arguments)

    def _emit_decode(self, decode: Decode) -> None:
        from dspsim.codec.decode import decode_dense_tile, decode_sparse_tile

        target, skips_zeros = decode.target, decode.cost.variant.skip_zeros
        buffer = _make_byte_region(target, decode.target_bytes) if skips_zeros else target
        regions = (decode.tables, decode.source, buffer)
        arguments, offsets = self._encode_regions(regions)
        shape_offset, decode_region = len(arguments), self._memory.decode_region

        def run_decode(values: list[int], unit: int) -> None:
            tables, stream, output = (
                decode_region(values, offset, unit, region.dtype)
                for offset, region in zip(offsets, regions)
            )
            if skips_zeros:
                decode_sparse_tile(
                    tables, stream, tuple(values[shape_offset:]), target.dtype, output
                )
            else:
                decode_dense_tile(tables, stream, output)

        self.assembler.add_python_step(run_decode, decode.condition, [*arguments, *target.shape])


def _make_byte_region(region: Region, size_bytes: int) -> Region:
    return Region(region.memory, region.address, (size_bytes,), (1,), np.dtype(np.uint8))
