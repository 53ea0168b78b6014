/* lrn: x / pow(bias + scale * sum(x * x), exponent). The sum runs in order over `window` elements of
 * input 0 along `dimension`, and the numerator is element (window - 1) / 2 of them. */
typedef struct {
    int dimension;
    index_t window;
    float scale, bias, exponent;
    Quantization quantization;
} LrnParameters;
