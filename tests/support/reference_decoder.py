"""A decoder that follows docs/compression.md, and uses nothing of dspsim."""

from io import BytesIO


def read_integer(source, size):
    return int.from_bytes(source.read(size), "little")


def read_varint(source):
    value = shift = 0
    while (byte := read_integer(source, 1)) >= 128:
        value, shift = value | (byte - 128) << shift, shift + 7
    return value | byte << shift


def read_code(source):
    """Symbols by the length and the value of their codes."""
    first, last = source.read(2)
    if first == last:
        return {(0, 0): first}
    digits = source.read((last - first) // 2 + 1).hex()
    lengths = [(int(digit, 16), symbol) for symbol, digit in enumerate(digits, first)]
    table, code, previous = {}, 0, 0
    for length, symbol in sorted(pair for pair in lengths if pair[0]):
        code <<= length - previous
        table[length, code] = symbol
        code, previous = code + 1, length
    return table


def read_symbol(bits, table):
    length = code = 0
    while (length, code) not in table:
        length, code = length + 1, 2 * code + next(bits)
    return table[length, code]


def read_block(source, runs, codes, codebook):
    """Each non-zero's position and bits."""
    count = read_varint(source)
    body = source.read(read_varint(source)) if count else b""
    bits, position = (byte >> shift & 1 for byte in body for shift in range(7, -1, -1)), 0
    while count:
        position_symbol = read_symbol(bits, codes[0])
        before, values, after = (
            (0, position_symbol, position_symbol < 255)
            if runs
            else (position_symbol, position_symbol < 255, 0)
        )
        position += before
        for _ in range(values):
            value = int.from_bytes(bytes(read_symbol(bits, code) for code in codes[1:]), "little")
            yield position, codebook[value] if codebook else value
            position, count = position + 1, count - 1
        position += after


def decode_tile(tables_and_blocks, groups, outputs, inputs, taps):
    """The bits of the non-zeros, by group, output, input and tap."""
    source = BytesIO(tables_and_blocks)
    bg, bc, bk, width, scheme, entries = (read_integer(source, size) for size in (2, 2, 2, 1, 1, 2))
    codebook = [read_integer(source, width) for _ in range(entries)]
    identity_code = {(8, symbol): symbol for symbol in range(256)}
    codes = [
        read_code(source) if scheme else identity_code for _ in range(2 if entries else 1 + width)
    ]
    nonzeros = {}
    for g0 in range(0, groups, bg):
        for k0 in range(0, outputs, bk):
            for c0 in range(0, inputs, bc):
                nk, nc = min(bk, outputs - k0), min(bc, inputs - c0)
                for position, value in read_block(source, scheme == 2, codes, codebook):
                    position, tap = divmod(position, taps)
                    position, c = divmod(position, nc)
                    g, k = divmod(position, nk)
                    nonzeros[g0 + g, k0 + k, c0 + c, tap] = value
    return nonzeros
