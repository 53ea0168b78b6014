# TI AM572x: 2 C66x cores at 750 MHz
# Each number is from the data sheet (as TI's OpenCL and Processor SDK guides give it), fitted to
# measurements, or assumed.
name: am572x
origin: am572x                  # reports say how far a copy has moved from this preset
cores: 2                        # data sheet
clock: 750 MHz                  # data sheet
local:                          # each core's L2
  size: 288 KiB                 # data sheet
  reserve: 55.5555%             # data sheet: 128 KiB are free for buffers
  bandwidth: 16 B/cycle         # data sheet: a 256-bit port at half the core clock
shared:                         # on-chip RAM
  size: 1 MiB                   # data sheet
  reserve: 0%                   # assumed
  banks: 1                      # assumed
  bank_bandwidth: 5.33 B/cycle  # assumed: 16 bytes at a third of the core clock
  mode: scratchpad
  ways: 8                       # assumed, for mode: cache
  line: 128 B                   # assumed, for mode: cache
ddr:
  size: 1 GiB                   # assumed
  part: DDR3-1066               # data sheet
  bus_bits: 32                  # data sheet
  channels: 2                   # data sheet: the evaluation board interleaves both controllers
  bandwidth: 8.53 GB/s          # data sheet: 2 x 32 bits at 1066 MT/s
  efficiency: 0.7               # assumed: between the 66AK2H's fitted value and a pure stream
dma:                            # EDMA3 controllers that serve local memory
  engines: 2                    # assumed: one for each core, as on the TDA2x
  bandwidth: 5.33 B/cycle       # assumed: a third of the core clock, as on the TDA2x
  setup_cycles: 150             # assumed: no measurement is published
  row_cycles: 4                 # assumed
  max_rank: 3                   # data sheet
  max_pitch: 32767 B            # data sheet: a signed 16-bit index
  direct: true                  # data sheet: they reach DDR
staging:                        # between DDR and the on-chip RAM
  engines: 1                    # assumed
  bandwidth: 5.33 B/cycle       # assumed
  setup_cycles: 150             # assumed
  row_cycles: 4                 # assumed
  max_rank: 3                   # data sheet
  max_pitch: 32767 B            # data sheet: a signed 16-bit index
launch: none
launches:
  blas: 2.54 ms                 # assumed: as on the C6678
  opencl: 120 us                # assumed: TI's OpenCL guide gives 60-180 us
  tidl: 0.8 ms                  # assumed: from the TIDL API's figures at 224x224
process: 28 nm                  # assumed
operating_points:               # assumed
  - {clock: 600 MHz, voltage: 1.05 V}
  - {clock: 750 MHz, voltage: 1.25 V}
power:                          # assumed: no measurement checks these
  leakage: 600 mW
  core_idle: 150 mW
  core_active: 400 mW
  interconnect: 300 mW
  ddr_interface: 300 mW
  dram_standby: 200 mW
base: _c66x
libraries.tuned.validation.cores: [1, 2]    # measured
libraries.tidl.default_for: [int8]
