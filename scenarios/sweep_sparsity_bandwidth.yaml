# A sweep: sparsity against DDR bandwidth, for int8 ResNet-18
# With --values it also gives the output error against speed.
name: sweep_sparsity_bandwidth
network: resnet18
dtype: int8
platform: c6678
sweep:
  compression.sparsity: [0, 0.5, 0.7, 0.8, 0.9, 0.95]
  platform.ddr.bandwidth: {from: 0.1 GB/s, to: 12.8 GB/s, times: 2}
