#include "decode.h"

#include <string.h>

enum { SYMBOL_COUNT = 256, MAX_CODE_BITS = 11, ESCAPE_SYMBOL = 255, HEADER_BYTES = 10 };
enum { SCHEME_PLAIN, SCHEME_DIFFERENCES, SCHEME_RUNS };

/* A canonical Huffman code: the number of codes of each length, and the symbols in code order. */
typedef struct {
    uint16_t counts[MAX_CODE_BITS + 1];
    uint8_t symbols[SYMBOL_COUNT];
} Code;

typedef struct {
    index_t block_groups, block_inputs, block_channels;
    int value_bytes, scheme;
    const uint8_t *codebook; /* NULL if values are coded byte by byte */
    Code codes[5];           /* for positions, and then for each symbol of a value */
} Tables;

typedef struct {
    const uint8_t *bytes;
    size_t bit_index;
} BitReader;

typedef struct {
    index_t group, channel, input, tap;
    uint8_t value[4];
} Nonzero;

typedef void NonzeroVisitor(const Tile *target, const Nonzero *nonzero, void *context);

static int read_uint16(const uint8_t *bytes) { return bytes[0] | bytes[1] << 8; }

/* Returns the address that follows the code. */
static const uint8_t *parse_code(const uint8_t *bytes, Code *code) {
    const int first = bytes[0], symbol_count = bytes[1] - first + 1;
    const uint8_t *lengths = bytes + 2;
    memset(code->counts, 0, sizeof code->counts);
    if (symbol_count == 1) {
        code->counts[0] = 1;
        code->symbols[0] = (uint8_t)first;
        return lengths;
    }
    int sorted_count = 0;
    for (int length = 1; length <= MAX_CODE_BITS; length++) {
        for (int i = 0; i < symbol_count; i++) {
            if ((lengths[i / 2] >> (i % 2 ? 0 : 4) & 15) != length) continue;
            code->symbols[sorted_count++] = (uint8_t)(first + i);
            code->counts[length]++;
        }
    }
    return lengths + (symbol_count + 1) / 2;
}

static void parse_tables(const uint8_t *bytes, Tables *tables) {
    const int entry_count = read_uint16(bytes + 8);
    tables->block_groups = read_uint16(bytes);
    tables->block_inputs = read_uint16(bytes + 2);
    tables->block_channels = read_uint16(bytes + 4);
    tables->value_bytes = bytes[6];
    tables->scheme = bytes[7];
    tables->codebook = entry_count ? bytes + HEADER_BYTES : NULL;
    bytes += HEADER_BYTES + entry_count * tables->value_bytes;
    if (tables->scheme == SCHEME_PLAIN) return;
    for (int i = 0; i <= (entry_count ? 1 : tables->value_bytes); i++)
        bytes = parse_code(bytes, &tables->codes[i]);
}

static uint8_t read_symbol(const Tables *tables, int code_index, BitReader *reader) {
    if (tables->scheme == SCHEME_PLAIN) return *reader->bytes++;
    const Code *code = &tables->codes[code_index];
    /* `offset` is the code so far, less the first code of its length. */
    int offset = 0, first_symbol = 0;
    for (int length = 0; offset >= code->counts[length]; length++) {
        const size_t index = reader->bit_index++;
        const int bit = reader->bytes[index / 8] >> (7 - index % 8) & 1;
        first_symbol += code->counts[length];
        offset = 2 * (offset - code->counts[length]) + bit;
    }
    return code->symbols[first_symbol + offset];
}

static void read_value(const Tables *tables, BitReader *reader, uint8_t *value) {
    const int size = tables->value_bytes;
    if (tables->codebook)
        memcpy(value, tables->codebook + read_symbol(tables, 1, reader) * size, (size_t)size);
    else
        for (int i = 0; i < size; i++) value[i] = read_symbol(tables, 1 + i, reader);
}

static index_t read_varint(const uint8_t **stream) {
    index_t value = 0;
    for (int shift = 0;; shift += 7) {
        const uint8_t byte = *(*stream)++;
        value |= (index_t)(byte & 127) << shift;
        if (byte < 128) return value;
    }
}

/* Visit the non-zeros of the block whose first weight is `origin`. Returns the next block. */
static const uint8_t *visit_block(const Tables *tables, const uint8_t *stream, const Tile *target,
                                  Nonzero origin, NonzeroVisitor *visit, void *context) {
    index_t remaining = read_varint(&stream);
    if (remaining == 0) return stream;
    const index_t body_bytes = read_varint(&stream);
    const index_t *shape = target->shape, tap_count = shape[1] * shape[2] * shape[3];
    const index_t input_count = minimum(tables->block_inputs, shape[4] - origin.input);
    const index_t channel_count = minimum(tables->block_channels, shape[5] - origin.channel);
    BitReader reader = {stream, 0};
    for (index_t position = 0; remaining > 0;) {
        const int symbol = read_symbol(tables, 0, &reader);
        const bool is_run = tables->scheme == SCHEME_RUNS, is_escape = symbol == ESCAPE_SYMBOL;
        if (!is_run) position += symbol;
        for (int count = is_run ? symbol : !is_escape; count > 0 && remaining > 0; count--) {
            const index_t row = position / tap_count / input_count;
            Nonzero nonzero = origin;
            nonzero.group += row / channel_count;
            nonzero.channel += row % channel_count;
            nonzero.input += position / tap_count % input_count;
            nonzero.tap = position % tap_count;
            read_value(tables, &reader, nonzero.value);
            visit(target, &nonzero, context);
            position++;
            remaining--;
        }
        if (is_run && !is_escape) position++;
    }
    return stream + body_bytes;
}

static void visit_nonzeros(const Tables *tables, const uint8_t *stream, const Tile *target,
                           NonzeroVisitor *visit, void *context) {
    const index_t *shape = target->shape;
    for (index_t group = 0; group < shape[0]; group += tables->block_groups)
        for (index_t channel = 0; channel < shape[5]; channel += tables->block_channels)
            for (index_t input = 0; input < shape[4]; input += tables->block_inputs) {
                const Nonzero origin = {.group = group, .channel = channel, .input = input};
                stream = visit_block(tables, stream, target, origin, visit, context);
            }
}

static void store_dense(const Tile *target, const Nonzero *nonzero, void *context) {
    const index_t *strides = target->strides;
    const index_t offset = nonzero->group * strides[0] + nonzero->tap * strides[3] +
                           nonzero->input * strides[4] + nonzero->channel * strides[5];
    memcpy(target->data + offset, nonzero->value, (size_t)((Tables *)context)->value_bytes);
}

void decode_dense_tile(const uint8_t *table_bytes, const uint8_t *stream, const Tile *target) {
    Tables tables;
    parse_tables(table_bytes, &tables);
    memset(target->data, 0, (size_t)(target->shape[0] * target->strides[0]));
    visit_nonzeros(&tables, stream, target, store_dense, &tables);
}

typedef struct {
    uint32_t *cursors; /* by list */
    uint32_t *columns;
    uint8_t *values;
    size_t value_bytes;
} Lists;

static void count_nonzero(const Tile *target, const Nonzero *nonzero, void *context) {
    ((Lists *)context)->cursors[nonzero->group * target->shape[5] + nonzero->channel]++;
}

static void append_nonzero(const Tile *target, const Nonzero *nonzero, void *context) {
    const Lists *lists = context;
    const index_t *shape = target->shape;
    const uint32_t entry = lists->cursors[nonzero->group * shape[5] + nonzero->channel]++;
    lists->columns[entry] = (uint32_t)(nonzero->input * shape[1] * shape[2] * shape[3] + nonzero->tap);
    memcpy(lists->values + entry * lists->value_bytes, nonzero->value, lists->value_bytes);
}

void decode_sparse_tile(const uint8_t *table_bytes, const uint8_t *stream, const Tile *target) {
    Tables tables;
    parse_tables(table_bytes, &tables);
    const index_t list_count = target->shape[0] * target->shape[5];
    uint32_t *starts = (uint32_t *)target->data, total = 0;
    memset(starts, 0, (size_t)(list_count + 1) * sizeof *starts);
    /* Each cursor finishes at the end of its list, which is the start of the next. */
    Lists lists = {starts + 1, starts + list_count + 1, NULL, (size_t)tables.value_bytes};
    visit_nonzeros(&tables, stream, target, count_nonzero, &lists);
    for (index_t list = 0; list < list_count; list++) {
        const uint32_t count = lists.cursors[list];
        lists.cursors[list] = total;
        total += count;
    }
    lists.values = (uint8_t *)(lists.columns + total);
    visit_nonzeros(&tables, stream, target, append_nonzero, &lists);
}
