# C3D on 8 cores, spliced into 2D operations, against dense 3D and one core
name: c3d
network: c3d                # 3x16x112x112, with seeded weights
dtype: float32
platform: c6678
mapping:
  conv3d: splice            # join frames along the channel axis, and convolve in 2D
  partition: region         # each core takes every channel of its own part of the image
  weights: staged           # imported once for all cores, through the shared memory
  fusion: none              # one layer after another
compare:
  dense 3D: {mapping.conv3d: native}
  planner's choice: {mapping.partition: auto, mapping.weights: auto, mapping.fusion: auto}
  one core: {platform.cores: 1}
baseline: dense 3D
