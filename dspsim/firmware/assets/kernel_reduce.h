/* reduce_NAME combines the last `axis_count` axes of input 0. Floating-point sums are formed in
 * double within a call. Three reductions have structured accumulators:
 *
 *     sum_exponentials   `peak`, the maximum so far, and `total`, the sum of exp(x - peak)
 *     moments            the sums `values` and `squares`
 *     argmax, argmin     `value`, and its `index` in the whole dimension */
typedef struct {
    int axis_count;
    Quantization quantization;
    /* Breaks the ties of argmax and argmin toward the higher index. */
    bool selects_last_index;
} ReduceParameters;
