/* pool_maximum and pool_sum reduce each window of input 0, in the accumulators' type. The axes are
 * one or more of batch, three window axes, and channels. A maximum propagates NaN. */
typedef struct {
    index_t window[3], strides[3], dilations[3];
} PoolParameters;
