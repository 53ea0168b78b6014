/* grid_sample: ONNX's GridSample. The last `spatial_rank` dimensions are reductions over the spatial
 * axes of input 0, and input 1 + i holds the normalized coordinates along the i-th of them. A call
 * adds x * (product of the axes' weights) for each tap that lies in its tile. */
typedef struct {
    int spatial_rank;
    index_t input_sizes[MAX_RANK];
    enum { MODE_NEAREST, MODE_LINEAR, MODE_CUBIC } mode;
    enum { PADDING_ZEROS, PADDING_BORDER, PADDING_REFLECTION } padding_mode;
    bool aligns_corners;
    Quantization quantization, grid_quantization;
} GridSampleParameters;
