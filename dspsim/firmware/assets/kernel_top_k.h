/* top_k: the largest or smallest elements of input 0 along the last dimension, sorted. That dimension
 * is a reduction, but the accumulators have k elements along it: each a `value`, and its `index` in
 * the whole dimension. Of equal values the lower index comes first. NaN is the largest value. */
typedef struct {
    bool selects_largest;
} TopKParameters;
