# GreenWaves GAP9: 8 RISC-V cores and the NE16 accelerator at 370 MHz, which share 128 KiB
# Each number is from the data sheet (MLPerf Tiny 1.0's submission), fitted or assumed. NE16's
# cycles are from MATCH's cost model (github.com/eml-eda/match).
name: gap9
origin: gap9                    # reports say how far a copy has moved from this preset
cores: 8                        # data sheet: a ninth supervises them
clock: 370 MHz                  # data sheet: at 0.8 V
local:                          # the cluster's L1
  size: 128 KiB                 # data sheet
  reserve: 2.34375%             # data sheet: the published runs budget 128,000 B
  pooled: true                  # data sheet
shared:                         # L2
  size: 1.5 MiB                 # data sheet
  reserve: 10.99%               # data sheet: the published runs budget 1,400,000 B
  banks: 4                      # assumed
  bank_bandwidth: 8 B/cycle     # assumed
  mode: scratchpad
ddr:                            # MRAM, and external flash and RAM
  size: 64 MiB                  # assumed: all as one memory
  bandwidth: 1 B/cycle          # assumed: an octal bus
  efficiency: 0.8               # assumed
dma:                            # the cluster's DMA, between L2 and L1
  engines: 1                    # data sheet
  bandwidth: 8 B/cycle          # assumed: as on GAP8
  setup_cycles: 86.3            # fitted: MATCH's own runtime takes 550
  row_cycles: 1                 # assumed
  descriptor_cycles: 30         # assumed: queueing one more command
  max_rank: 3                   # assumed
  direct: false                 # data sheet
staging:                        # between the external memory and L2
  engines: 1                    # assumed
  bandwidth: unlimited          # assumed: the bus is the limit
  setup_cycles: 400             # assumed: as on GAP8
  row_cycles: 100               # assumed: as on GAP8
arithmetic:
  int8:
    macs_per_cycle: 4           # data sheet
  int16:
    macs_per_cycle: 2           # assumed: as on GAP8
accelerator:                    # NE16, one for the cluster
  rows: 16                      # data sheet: input channels in a step
  columns: 9                    # data sheet: a patch of 3x3 output pixels
  patch_height: 3               # data sheet
  stationary: inputs
  double_buffered: false
  dtypes: [int8]
  operators: [conv, pointwise, matvec, depthwise]
  weight_bits: 8                # assumed: 3x3 filters take a cycle a bit, so fewer are faster
  bank_size: 32                 # data sheet: output channels in a block
  efficiency: 1                 # data sheet: these costs contain every stall
  fill_cycles: 0                # data sheet
  load_cycles: 33               # data sheet: for 1x1 filters
  drain_cycles: 22              # data sheet
  kernels:
    conv: {window: [3, 3], load_cycles: 45, vector_cycles: 0, bit_cycles: 1}    # data sheet
    depthwise: {window: [3, 3], load_cycles: 45, bit_cycles: 1, bank_size: 16}  # data sheet
decode:
  call_cycles: 200              # assumed
  symbol_cycles: 12             # assumed
  clear_cycles: 0.25            # assumed: one 4-byte store a cycle
process: 22 nm                  # data sheet
operating_points:               # data sheet
  - {clock: 240 MHz, voltage: 0.65 V}
  - {clock: 370 MHz, voltage: 0.8 V}
power:                          # fitted
  leakage: 8.96 mW
  core_idle: 199 uW
  core_active: 2.68 mW
  accelerator_idle: 514 uW
  accelerator_active: 53.1 mW
  interconnect: 1.68 mW
  ddr_interface: 2.61 mW
  dram_standby: 2.62 mW
ddr.byte_energy: 56.4 pJ        # fitted
library: auto
libraries:
  gapflow:
    description: GAPflow's AutoTiler of 2022
    barrier_cycles: 1210        # fitted: setting up a layer
    accelerator:
      call_cycles: 300          # assumed: programming a job
    arithmetic:
      int8.kernels: &kernels
        default: {call_cycles: 300, output_cycles: 12}       # assumed: as in PULP-NN on GAP8
        conv:
          efficiency: 0.5       # assumed: as in PULP-NN on GAP8
          input_cycles: 2       # assumed: im2col
          block: [2, 4, 4]      # assumed
        pointwise: {efficiency: 0.5, block: [2, 4, 4]}       # assumed
        depthwise: {efficiency: 0.25, input_cycles: 1.5}     # assumed: as on GAP8
        matvec: {efficiency: 0.28, block: [1, 1, 4]}         # assumed: as on GAP8
        sparse: {relative_efficiency: 0.25}                  # assumed: one weight at a time
        pool: {efficiency: 0.2, output_cycles: 3}            # assumed: as on GAP8
        elementwise: {efficiency: 0.5, output_cycles: 0}     # assumed: as on GAP8
      int16.kernels: *kernels
    mapping:                    # one layer at a time
      fusion: none
      fuse_residuals: false
      resident_weights: true    # in L2, where they fit
      synchronization: barrier
      split_reductions: false
    validation:
      source: 6 published timings of 3 MLPerf Tiny networks  # measured
      median_error: 5.2%        # measured: on rows left out of the fit
      p90_error: 16.4%          # measured
      presets: [gap9]
      cores: [8]                # measured
      dtypes: [int8]
      gaps: [networks that do not fit on chip]
