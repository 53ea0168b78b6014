# TI AM62A: a C7x core at 1 GHz with a 32x32 matrix accelerator
# Each number is from the data sheet (TI's documents and SDK), measured, fitted or assumed.
name: am62a
origin: am62a                   # reports say how far a copy has moved from this preset
cores: 1                        # data sheet
clock: 1 GHz                    # data sheet: the most
accelerator:                    # the MMA, one for each core
  rows: 32                      # data sheet
  columns: 32                   # data sheet
arithmetic:                     # the vector core, 256 bits wide
  int8:
    macs_per_cycle: 32          # assumed: one MAC a lane
  int16:
    macs_per_cycle: 16          # assumed
  float32:
    macs_per_cycle: 8           # assumed
local:                          # each core's L2
  size: 256 KiB                 # assumed
  reserve: 12.5%                # data sheet: 224 KiB are free for TIDL
  bandwidth: 32 B/cycle         # assumed: one vector a cycle
shared:                         # L3
  size: 1 MiB                   # data sheet
  reserve: 0%                   # data sheet: the size is what TIDL has
  banks: 4                      # assumed
  bank_bandwidth: 32 B/cycle    # assumed
  mode: scratchpad
ddr:
  size: 4 GiB                   # assumed
  part: LPDDR4-3733             # data sheet
  bus_bits: 32                  # data sheet
  channels: 1                   # data sheet
  efficiency: 0.85              # measured: linear transfers on a TDA4VM
power:                          # assumed: no measurement checks these
  core_idle: 40 mW
  core_active: 150 mW
  accelerator_idle: 30 mW
  accelerator_active: 250 mW
base: _c7x
