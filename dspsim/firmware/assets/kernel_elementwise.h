/* elementwise has no result: the epilogue is the whole computation. `parameters` is NULL. */
typedef void ElementwiseParameters;
