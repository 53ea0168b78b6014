# No real chip: one core of 1 MAC/cycle, with no overheads and no limit on bandwidth
# Every number is assumed. Add one limit at a time to see what it costs.
name: ideal
origin: ideal
cores: 1
clock: 1 GHz
arithmetic:
  float32: &core
    macs_per_cycle: 1
    mac_energy: 0
    kernels: {default: {efficiency: 1}}
  int16: *core
  int8: *core
decode: {call_cycles: 0, symbol_cycles: 0, clear_cycles: 0}
local: {size: 1 MiB, byte_energy: 0}
shared: {size: 4 MiB, byte_energy: 0}
ddr: {size: 4 GiB, bandwidth: unlimited, byte_energy: 0}
dma: {engines: 256, bandwidth: unlimited, setup_cycles: 0, row_cycles: 0}
staging: {engines: 1, bandwidth: unlimited, setup_cycles: 0, row_cycles: 0}
barrier_cycles: 0
static_power: 0
