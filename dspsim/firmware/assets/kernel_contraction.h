/* contraction: a grouped 3D convolution without padding, or a matrix product.
 *
 *     input 0        x[batch..., frame, row, column, group, input]
 *     input 1        w[phases..., group, frame tap, row tap, column tap, input, channel]
 *     accumulators   [batch..., frame, row, column, phases..., group, channel]
 *
 * The result is the sum over taps and inputs of
 * (x[position * stride + tap * dilation] - input_zero_point) * (w - weight zero point).
 *
 * The three phase axes exist only with `phase_windows`. They are the residues of a transposed
 * convolution's output indices. Each phase uses its first `tap_count` taps, at x shifted by `offset`.
 *
 * With the suffix _sum64, an integer depends on the result. The call then sums in double and rounds
 * once, so that the order of the terms does not change that integer.
 *
 * In sparse_contraction, input 1 holds the lists that decode_sparse_tile writes. */
typedef struct {
    int32_t offset, tap_count;
} PhaseWindow;

typedef struct {
    int batch_rank;
    index_t strides[3], dilations[3];
    int32_t input_zero_point;
    /* Indexed by the layer's group * channel_count + channel. NULL if all are 0. */
    const int32_t *weight_zero_points;
    index_t channel_count;
    /* The tile holds w - weight zero point, wrapped to the type of w. */
    bool has_centered_weights;
    /* Indexed by window axis, then by the layer's phase. */
    const PhaseWindow *phase_windows[3];
} ContractionParameters;
