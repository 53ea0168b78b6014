# C3D with all three methods: regions with staged weights, splicing, and sparse coded weights
name: c3d_sparse
network: c3d                # 3x16x112x112, with seeded weights
dtype: float32
platform: c6678
mapping:
  partition: region         # each core takes every channel of its own part of the image
  weights: staged           # the coded bytes are imported once, through the shared memory
  conv3d: splice            # join frames along the channel axis, and convolve in 2D
  fusion: none              # one layer after another
compression:
  sparsity: 0.9
  coding: huffman
  execute: auto
compare:
  dense: {compression: none}
  dense 3D: {compression: none, mapping.conv3d: native}
baseline: dense
