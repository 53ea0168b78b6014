# TI 66AK2H: 8 C66x cores at 1.2 GHz
# Each number is from the data sheet (as TI's OpenCL and Processor SDK guides give it), fitted to
# measurements, or assumed.
name: 66ak2h
origin: 66ak2h                  # reports say how far a copy has moved from this preset
cores: 8                        # data sheet
clock: 1.2 GHz                  # data sheet
local:                          # each core's L2
  size: 1 MiB                   # data sheet
  reserve: 25%                  # data sheet: 768 KiB are free for buffers
  bandwidth: 16 B/cycle         # data sheet: a 256-bit port at half the core clock
shared:                         # MSMC
  size: 6 MiB                   # data sheet
  reserve: 0%                   # assumed
  banks: 8                      # assumed
  bank_bandwidth: 16 B/cycle    # assumed: as on the C6678
  mode: scratchpad
  ways: 8                       # assumed, for mode: cache
  line: 128 B                   # assumed, for mode: cache
ddr:
  size: 2 GiB                   # assumed
  part: DDR3-1600               # data sheet
  bus_bits: 64                  # data sheet
  bandwidth: 12.8 GB/s          # data sheet: 64 bits at 1600 MT/s
  efficiency: 0.52              # fitted: four cores reading and writing at once
dma:                            # EDMA3 controllers that serve local memory
  engines: 12                   # assumed: the data sheet's 14, less the two below
  bandwidth: 5.33 B/cycle       # assumed: as on the C6678
  setup_cycles: 150             # assumed: no measurement is published
  row_cycles: 4                 # assumed
  max_rank: 3                   # data sheet
  max_pitch: 32767 B            # data sheet: a signed 16-bit index
  direct: true                  # data sheet: they reach DDR
staging:                        # EDMA3 controllers between DDR and MSMC
  engines: 2                    # assumed: as on the C6678
  bandwidth: 16 B/cycle         # assumed: as on the C6678
  setup_cycles: 150             # assumed
  row_cycles: 4                 # assumed
  max_rank: 3                   # data sheet
  max_pitch: 32767 B            # data sheet: a signed 16-bit index
launch: none
launches:
  blas: 2.54 ms                 # assumed: as on the C6678
  opencl: 120 us                # assumed: TI's OpenCL guide gives 60-180 us
process: 28 nm                  # assumed
operating_points:               # assumed
  - {clock: 800 MHz, voltage: 0.85 V}
  - {clock: 1.2 GHz, voltage: 1.0 V}
power:                          # assumed: no measurement checks these
  leakage: 2.5 W
  core_idle: 200 mW
  core_active: 400 mW
  interconnect: 1.2 W
  ddr_interface: 700 mW
  dram_standby: 400 mW
base: _c66x
libraries.tuned.validation.cores: [1, 4]    # measured
