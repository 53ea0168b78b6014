# TI TMS320C6678: 8 C66x cores at 1 GHz, on the evaluation board
# Each number is from the data sheet (SPRS691E), fitted to measurements, or assumed.
name: c6678
origin: c6678                   # reports say how far a copy has moved from this preset
cores: 8                        # data sheet
clock: 1 GHz                    # data sheet
local:                          # each core's L2
  size: 512 KiB                 # data sheet
  reserve: 6.25%                # assumed: code and stack
  bandwidth: 16 B/cycle         # data sheet: a 256-bit port at half the core clock
shared:                         # MSMC
  size: 4 MiB                   # data sheet
  reserve: 0%                   # assumed
  banks: 4                      # data sheet
  bank_bandwidth: 16 B/cycle    # data sheet: 256 bits at half the core clock
  mode: scratchpad
  ways: 8                       # assumed, for mode: cache
  line: 128 B                   # assumed, for mode: cache
ddr:
  size: 2 GiB                   # assumed
  part: DDR3-1333               # data sheet
  bus_bits: 64                  # data sheet
  bandwidth: 10.67 GB/s         # data sheet: 64 bits at 1333 MT/s
  efficiency: 0.85              # assumed
dma:                            # EDMA3 controllers that serve local memory
  engines: 8                    # data sheet
  bandwidth: 5.33 B/cycle       # data sheet: 16 bytes at a third of the core clock
  setup_cycles: 150             # assumed: no measurement is published
  row_cycles: 4                 # assumed
  max_rank: 3                   # data sheet
  max_pitch: 32767 B            # data sheet: a signed 16-bit index
  direct: true                  # data sheet: they reach DDR
staging:                        # EDMA3 controllers between DDR and MSMC
  engines: 2                    # data sheet
  bandwidth: 16 B/cycle         # data sheet: 32 bytes at half the core clock
  setup_cycles: 150             # assumed
  row_cycles: 4                 # assumed
  max_rank: 3                   # data sheet
  max_pitch: 32767 B            # data sheet: a signed 16-bit index
launch: none
launches:
  blas: 2.54 ms                 # fitted
  opencl: 120 us                # assumed: TI's OpenCL guide gives 60-180 us
process: 40 nm                  # assumed
operating_points:               # assumed
  - {clock: 800 MHz, voltage: 0.95 V}
  - {clock: 1 GHz, voltage: 1.0 V}
  - {clock: 1.4 GHz, voltage: 1.15 V}
power:                          # assumed: no measurement checks these
  leakage: 2 W
  core_idle: 200 mW
  core_active: 450 mW
  interconnect: 800 mW
  ddr_interface: 600 mW
  dram_standby: 400 mW
base: _c66x
libraries.tuned.validation.cores: [8]       # measured
