# Super-resolution with its layers fused depth-first, against one layer after another
# Fused layers pass rows through line buffers in local memory, and not whole maps through DDR.
name: fusion
network: fsrcnn               # 540x960 to 1080x1920, with seeded weights
dtype: int8
platform:
  base: c6678
  ddr: {bandwidth: 0.8 GB/s}  # what a display and a camera leave
compare:
  no fusion: {mapping.fusion: none}
  with barriers: {mapping.fusion: none, mapping.synchronization: barrier}
baseline: with barriers
