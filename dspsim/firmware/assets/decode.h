/* Decodes a tile of Huffman-coded weights. docs/compression.md in dspsim defines the format. */
#ifndef DECODE_H
#define DECODE_H

#include "tiles.h"

/* `target` has the axes group, frame tap, row tap, column tap, input and channel. */
void decode_dense_tile(const uint8_t *tables, const uint8_t *stream, const Tile *target);

/* Write three arrays at `target->data`: the uint32_t start of each (group, channel)'s list, and the
 * end of the last; each non-zero's uint32_t input * tap count + tap; and each non-zero's value. */
void decode_sparse_tile(const uint8_t *tables, const uint8_t *stream, const Tile *target);

#endif
