# What the C7x presets share: the DMA unit (DRU), the host's call and TI's library.
dma:                            # the DRU, between L2 and the other memories
  engines: 4                    # assumed: one for each core of the largest chip
  bandwidth: 55.9 B/cycle       # measured: from L3 to L2 on a TDA4VM
  setup_cycles: 150             # assumed
  row_cycles: 1                 # assumed
  max_rank: 4                   # data sheet
  direct: true                  # data sheet
staging:                        # the DRU, between DDR and L3
  engines: 4                    # assumed
  bandwidth: 55.9 B/cycle       # assumed
  setup_cycles: 150             # assumed
  row_cycles: 1                 # assumed
  max_rank: 4                   # data sheet
launch: none
launches:
  tidl: 107 us                  # fitted: the call from the Arm host
process: 16 nm                  # assumed
operating_points:               # assumed
  - {clock: 500 MHz, voltage: 0.7 V}
  - {clock: 1 GHz, voltage: 0.85 V}
library: auto
libraries:
  tidl:
    description: TI's deep-learning library of SDK 8, from 2022 and 2023
    default_dtype: int8         # TIDL runs only integers on the chip
    barrier_cycles: 18600       # fitted: setting up a layer
    accelerator:
      dtypes: [int8, int16]     # assumed: half the rate in 16 bits, as MobileNetV1's times suggest
      operators: [conv, pointwise, matvec, depthwise]
      double_buffered: true     # data sheet
      call_cycles: 300          # assumed
      efficiency: 0.499         # fitted
    arithmetic:
      int8.kernels: &kernels
        default: {call_cycles: 300, efficiency: 0.25, output_cycles: 0.1}  # assumed
        elementwise: {efficiency: 1, output_cycles: 0}       # assumed: one vector a cycle
      int16.kernels: *kernels
      float32.kernels: *kernels
    mapping:                    # one layer at a time; outputs stay in L3 where they fit
      prefetch: false           # weights load while their own layer runs
      fusion: none
      fuse_residuals: false
      synchronization: barrier
      split_reductions: false
    validation:
      source: 8 published timings of whole networks          # measured
      median_error: 9.3%        # measured: on rows left out of the fit
      p90_error: 14.0%          # measured
      presets: [tda4vm, am62a]
      cores: [1]                # measured
      dtypes: [int8, int16]
