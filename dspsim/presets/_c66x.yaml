# The C66x core and its kernel libraries, the same on every C66x preset (CorePac guide SPRUGW0C).
# A block is the positions, output channels and summed values that an inner loop takes at once.
arithmetic:
  float32:
    macs_per_cycle: 8           # data sheet
  int16:
    macs_per_cycle: 16          # data sheet: real dot products
  int8:
    macs_per_cycle: 16          # assumed: as for 16 bits, since no 8-bit peak is confirmed
library: auto                   # the one that is the default for the run's type, or else the first
libraries:
  tuned:
    description: kernels as well tuned as TI's SGEMM
    barrier_cycles: 1000        # assumed
    wait_cycles: 100            # assumed: polling a counter in the shared memory
    arithmetic:
      float32.kernels:
        default:
          call_cycles: 600      # assumed: the call, and issuing and awaiting its transfers
          output_cycles: 0.5    # assumed
        pointwise: &product
          efficiency: 0.965     # fitted: TI's SGEMM
          output_cycles: 6.85   # fitted
          input_cycles: 3.46    # fitted
          block: [4, 8, 1]      # assumed: the register tile of TI's open SGEMM example
        conv: *product          # assumed: as good as SGEMM
        depthwise:
          efficiency: 0.25      # assumed: TI's 1x5 OpenCL example takes 5 cycles for 2 outputs
          output_cycles: 0.94   # fitted: that example on the chip
          block: [2, 1, 1]      # assumed: that example
        matvec: {efficiency: 0.4, block: [1, 8, 1]}          # assumed: bound by loads
        sparse: {relative_efficiency: 0.86}                  # assumed
        pool: {efficiency: 0.25}                             # assumed
        elementwise: {efficiency: 0.25, output_cycles: 0}    # assumed
      int16.kernels:
        default: {call_cycles: 600, output_cycles: 0.5}      # assumed
        pointwise: {efficiency: 0.8, output_cycles: 4, input_cycles: 1, block: [4, 8, 1]}  # assumed
        conv: {efficiency: 0.8, output_cycles: 4, input_cycles: 1, block: [4, 8, 1]}       # assumed
        depthwise: {efficiency: 0.29, block: [4, 1, 1]}      # assumed: from IMGLIB's test report
        matvec: {efficiency: 0.4, block: [1, 8, 1]}          # assumed
        sparse: {relative_efficiency: 1}                     # assumed: as in TIDL
        pool: {efficiency: 0.25}                             # assumed
        elementwise: {efficiency: 0.25, output_cycles: 0}    # assumed
      int8.kernels:
        default: {call_cycles: 600, output_cycles: 0.5}      # assumed
        pointwise: {efficiency: 0.8, output_cycles: 4, input_cycles: 0.5, block: [4, 8, 1]}  # assumed
        conv: {efficiency: 0.8, output_cycles: 4, input_cycles: 0.5, block: [4, 8, 1]}       # assumed
        depthwise: {efficiency: 0.46, block: [4, 1, 1]}      # assumed: from IMGLIB's test report
        matvec: {efficiency: 0.4, block: [1, 8, 1]}          # assumed
        sparse: {relative_efficiency: 1}                     # assumed: as in TIDL
        pool: {efficiency: 0.25}                             # assumed
        elementwise: {efficiency: 0.25, output_cycles: 0}    # assumed
    decode:
      call_cycles: 100          # assumed
      symbol_cycles: 4          # assumed: a table look-up and a shift
      clear_cycles: 0.0625      # assumed: two 8-byte stores a cycle
    validation:
      source: 6 published timings of SGEMM and a 1x5 filter  # measured
      median_error: 8.4%        # measured: on rows left out of the fit
      p90_error: 28.3%          # measured
      presets: [c6678, 66ak2h, am572x]
      dtypes: [float32]
      gaps: [CNN layers with these kernels]
  tidl:
    description: TI's deep-learning library of Processor SDK 5 and 6
    barrier_cycles: 10000       # assumed
    arithmetic:
      int8.kernels:
        default:
          call_cycles: 600      # assumed
          output_cycles: 11.8   # fitted
        # One weight is applied to a block of a feature map, so narrow maps are inefficient.
        conv: &tidl_product
          efficiency: 0.22      # fitted
          row_block: 64         # data sheet: TI advises the dense kernel below 64x64
          min_row_utilization: 0.279 # fitted: that dense kernel
        pointwise: *tidl_product
        depthwise:
          efficiency: 0.0365    # fitted
        matvec: {efficiency: 0.1}                            # assumed
        sparse: {relative_efficiency: 1}                     # assumed: the same loop
        pool: {efficiency: 0.1, output_cycles: 1}            # assumed
        elementwise: {efficiency: 0.25, output_cycles: 0}    # assumed
    decode:                     # TIDL lists the non-zero weights once, when it loads a network
      call_cycles: 0            # assumed
      symbol_cycles: 0          # assumed
      clear_cycles: 0.0625      # assumed: two 8-byte stores a cycle
    mapping:                    # one layer at a time, between DDR and L2
      layout: planes
      weights: direct
      keep_maps: false
      prefetch: false
      fusion: none
      fuse_residuals: false
      synchronization: barrier
      split_reductions: false
    validation:
      source: 7 published timings of whole networks          # measured
      median_error: 6.7%        # measured: on rows left out of the fit
      p90_error: 17.3%          # measured
      presets: [am572x]
      cores: [1, 2]             # measured
      dtypes: [int8]
      sparse: true
      gaps: [one frame split over cores]
