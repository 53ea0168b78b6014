# VGG-16 by image region with staged weights, against each alternative
# The first seven convolutions' weights fit the 4 MiB of shared memory and are imported once.
# Those of the later layers do not, and come in stages.
name: staged_weights
network: vgg16
platform: c6678
mapping:
  partition: region
  weights: staged
  fusion: none              # one layer after another
compare:
  channel split: {mapping.partition: channel}
  direct from DDR: {mapping.weights: direct}
  hardware cache: {platform.shared.mode: cache, mapping.weights: auto}
  one core: {platform.cores: 1}
baseline: direct from DDR
