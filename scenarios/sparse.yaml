# ResNet-18 with 90% zeros, run from Huffman-coded weights, against the dense network
name: sparse
network: resnet18           # with seeded weights
dtype: int8
platform: c6678
compression:
  sparsity: 0.9             # in each layer; or a threshold, below which weights become zero
  coding: huffman
  execute: auto             # for each layer, the faster of expand and skip_zeros
compare:
  dense: {compression: none}
  expand: {compression.execute: expand}           # decode, then run the dense kernel
  skip zeros: {compression.execute: skip_zeros}   # work on the non-zeros alone
  codebook: {compression.codebook_bits: 5}        # lossy: 32 values in each layer
baseline: dense
