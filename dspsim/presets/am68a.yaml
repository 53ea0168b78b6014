# TI AM68A: a C7x core at 1 GHz with a 64x64 matrix accelerator
# Each number is from the data sheet (TI's documents and SDK), measured, fitted or assumed.
name: am68a
origin: am68a                   # reports say how far a copy has moved from this preset
cores: 1                        # data sheet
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
  size: 4 MiB                   # data sheet
  reserve: 5.46875%             # data sheet: 3872 KiB are free for TIDL
  banks: 4                      # assumed
  bank_bandwidth: 64 B/cycle    # assumed
  mode: scratchpad
ddr:
  size: 16 GiB                  # assumed
  part: LPDDR4-2666             # data sheet: the boards of early 2023; later ones have LPDDR4-4266
  bus_bits: 32                  # assumed
  channels: 2                   # data sheet
  efficiency: 0.85              # measured: linear transfers on a TDA4VM
power:                          # assumed: no measurement checks these
  core_idle: 80 mW
  core_active: 300 mW
  accelerator_idle: 120 mW
  accelerator_active: 1 W
base: _c7x
