# The GAP8 chip and its kernel libraries.
cores: 8                        # data sheet
local:                          # the cluster's L1
  size: 64 KiB                  # data sheet
  pooled: true                  # data sheet
shared:                         # L2
  size: 512 KiB                 # data sheet
  banks: 4                      # assumed
  bank_bandwidth: 4 B/cycle     # assumed
  mode: scratchpad
ddr:                            # L3, on the HyperBus
  size: 64 MiB                  # assumed: RAM and flash as one memory
dma:                            # the cluster's DMA, between L2 and L1
  engines: 1                    # data sheet
  bandwidth: 8 B/cycle          # assumed: as in MATCH's cost model
  setup_cycles: 550             # assumed: as in MATCH's cost model
  row_cycles: 1                 # assumed
  descriptor_cycles: 30         # assumed: queueing one more command
  max_rank: 2                   # data sheet
  direct: false                 # data sheet: L3 reaches only L2
staging:                        # the HyperBus's own DMA
  engines: 1                    # data sheet
  bandwidth: unlimited          # assumed: the bus is the limit
  setup_cycles: 400             # assumed: a small copy takes 7 us at boot clocks
arithmetic:
  int8:
    macs_per_cycle: 4           # data sheet
  int16:
    macs_per_cycle: 2           # data sheet
decode:
  call_cycles: 200              # assumed
  symbol_cycles: 12             # assumed
  clear_cycles: 0.25            # assumed: one 4-byte store a cycle
process: 55 nm                  # data sheet
operating_points:               # measured
  - {clock: 100 MHz, voltage: 1.0 V}
  - {clock: 175 MHz, voltage: 1.2 V}
libraries:
  dory:
    description: DORY and PULP-NN
    local.reserve: 25%          # assumed: stacks and im2col buffers
    shared.reserve: 20%         # assumed: code and stack
    ddr.efficiency: 0.668       # fitted
    staging.row_cycles: 100     # assumed
    barrier_cycles: 2000        # assumed
    arithmetic:
      int8.kernels: &dory_kernels
        default:
          call_cycles: 600      # assumed: a fork, a barrier and issuing the tile's transfers
          output_cycles: 8      # assumed
        pointwise:
          efficiency: 0.522     # fitted
          output_cycles: 15.6   # fitted: requantization and the loop's prologue
          block: [2, 4, 4]      # assumed: PULP-NN's register tile and dot product
        conv:
          efficiency: 0.522     # fitted, with pointwise
          output_cycles: 15.6   # fitted, with pointwise
          input_cycles: 39.6    # fitted: im2col, on one layer of 3 channels
          block: [2, 4, 4]      # assumed
        depthwise:
          efficiency: 0.25      # assumed: a load for each operand
          output_cycles: 15.2   # fitted
          input_cycles: 22.3    # fitted: taking each channel out of a channels-last tile
          block: [1, 1, 4]      # assumed
        matvec: {efficiency: 0.28, block: [1, 1, 4]}         # assumed: from gap_sdk's 1024x16 benchmark
        sparse: {relative_efficiency: 0.25}                  # assumed: one weight at a time, not four
        pool: {efficiency: 0.2, output_cycles: 3}            # assumed: from gap_sdk's 2x2 benchmarks
        elementwise: {efficiency: 0.5, output_cycles: 0}     # assumed
      int16.kernels: *dory_kernels
    mapping:
      prefetch: false           # assumed: weights stream while their own layer runs
      fusion: none              # assumed: one layer at a time
      synchronization: barrier
      split_reductions: false
    validation:
      source: 7 published timings of MobileNetV1's layers  # measured
      median_error: 9.4%        # measured: on rows left out of the fit
      p90_error: 49.3%          # measured
      presets: [gap8-dory, gap8-autotiler]
      cores: [8]                # measured
      dtypes: [int8]
      gaps: [networks other than MobileNetV1]
  autotiler:
    description: GAPflow's AutoTiler of 2020
    local.reserve: 23.7%        # assumed: the published runs budget 50,000 B
    shared.reserve: 33.2%       # assumed: the published runs budget 350,000 B
    ddr.efficiency: 0.675       # fitted
    staging.row_cycles: 2900    # fitted: all that a feature map in L3 costs beyond its bytes
    barrier_cycles: 1550        # fitted
    arithmetic:
      int8.kernels: &autotiler_kernels
        default:
          call_cycles: 600      # assumed: a fork, a barrier and issuing the tile's transfers
          output_cycles: 8      # assumed
        pointwise:
          efficiency: 0.308     # fitted
          output_cycles: 11.3   # fitted
          block: [2, 4, 4]      # assumed
        conv:
          efficiency: 0.33      # assumed: from gap_sdk's 5x5 benchmark
          output_cycles: 17     # assumed: from GreenWaves' simulated DS-CNN layers
        depthwise:
          efficiency: 0.25      # assumed: a load for each operand
          output_cycles: 8.02   # fitted
          input_cycles: 1.5     # assumed: stride 2 costs a little more in the DS-CNN layers
        matvec: {efficiency: 0.28, block: [1, 1, 4]}         # assumed: from gap_sdk's 1024x16 benchmark
        sparse: {relative_efficiency: 0.25}                  # assumed: one weight at a time, not four
        pool: {efficiency: 0.2, output_cycles: 3}            # assumed: from gap_sdk's 2x2 benchmarks
        elementwise: {efficiency: 0.5, output_cycles: 0}     # assumed
      int16.kernels: *autotiler_kernels
    mapping:
      layout: planes            # assumed: its kernels take one channel after another
      prefetch: false           # assumed: weights stream while their own layer runs
      fusion: none              # assumed: one layer at a time
      synchronization: barrier
      split_reductions: false
    validation:
      source: 4 published timings of whole MobileNetV1s  # measured
      median_error: 7.9%        # measured: on rows left out of the fit
      p90_error: 11.7%          # measured
      presets: [gap8-dory, gap8-autotiler]
      cores: [8]                # measured
      dtypes: [int8]
      gaps: [networks other than MobileNetV1]
