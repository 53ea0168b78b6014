# TI AM69A: 4 C7x cores at 1 GHz, each with a 64x64 matrix accelerator
# Each number is from the data sheet (TI's documents and SDK), measured, fitted or assumed.
name: am69a
origin: am69a                   # reports say how far a copy has moved from this preset
cores: 4                        # data sheet
clock: 1 GHz                    # assumed
accelerator:                    # the MMA, one for each core
  rows: 64                      # data sheet
  columns: 64                   # data sheet
arithmetic:                     # the vector core, 512 bits wide
  int8:
    macs_per_cycle: 64          # assumed: one MAC a lane
  int16:
    macs_per_cycle: 32          # assumed
  float32:
    macs_per_cycle: 16          # assumed
local:                          # each core's L2
  size: 512 KiB                 # data sheet
  reserve: 12.5%                # data sheet: 448 KiB are free for TIDL
  bandwidth: 64 B/cycle         # assumed: one vector a cycle
shared:                         # L3
  size: 12 MiB                  # data sheet
  reserve: 0%                   # data sheet: the size is what TIDL has, 3 MiB a core
  banks: 16                     # assumed
  bank_bandwidth: 64 B/cycle    # assumed
  mode: scratchpad
ddr:
  size: 32 GiB                  # assumed
  part: LPDDR4-2666             # data sheet: as on the beta board
  bus_bits: 32                  # assumed
  channels: 4                   # data sheet
  efficiency: 0.85              # measured: linear transfers on a TDA4VM
power:                          # assumed: no measurement checks these
  core_idle: 80 mW
  core_active: 300 mW
  accelerator_idle: 120 mW
  accelerator_active: 1 W
base: _c7x
