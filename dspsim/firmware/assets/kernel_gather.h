/* gather: the element of input 0 along the last dimension that input 1 indexes. That dimension is a
 * reduction. A negative index has `axis_size` added, and one that is still out of range is clamped. */
typedef struct {
    index_t axis_size;
} GatherParameters;
