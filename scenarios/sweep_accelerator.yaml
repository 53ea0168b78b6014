# A sweep: the smallest DSP with a matrix accelerator for two networks, under a power budget
name: sweep_accelerator
network: resnet18
dtype: int8
platform: am62a
sweep:
  network: [resnet18, mobilenet_v2]
  platform.accelerator.rows: [16, 32, 64]
  platform.accelerator.columns: [16, 32, 64]
  platform.shared.size: [512 KiB, 1 MiB, 2 MiB]
  platform.ddr.bus_bits: [16, 32]
  platform.clock: [500 MHz, 1 GHz]
goal: {deadline: 150 fps, max_power: 1.1 W, minimize: area}
