/* resample filters input 0 along each of `axes` in turn, adding taps in order. */
typedef struct {
    int dimension;
    /* A tile of outputs from `start` holds every `step`-th input, the first of which is
     * floor((start * stride + offset) / divisor). */
    index_t stride, offset, divisor, step;
    /* The tables are indexed by the layer's output * tap_count + tap. */
    index_t tap_count;
    const int32_t *indices; /* in the whole input */
    const float *weights;   /* NULL selects the only tap */
    /* By output, whether it takes `extrapolation_value` instead. May be NULL. */
    const uint8_t *is_outside;
} ResampleAxis;

typedef struct {
    int axis_count;
    ResampleAxis axes[MAX_RANK];
    Quantization quantization;
    double extrapolation_value;
} ResampleParameters;
