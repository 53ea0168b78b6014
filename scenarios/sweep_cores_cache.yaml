# A sweep: cores against on-chip memory, for ResNet-18
name: sweep_cores_cache
network: resnet18
platform: c6678
sweep:
  platform.cores: {from: 1, to: 32, times: 2}
  platform.shared.size: {from: 256 KiB, to: 8 MiB, times: 2}
  platform.local.size: [128 KiB, 512 KiB]
