# C3D's three ways to pool across frames with 2D operations
name: c3d_pooling
network: c3d
platform: c6678
mapping:
  conv3d: splice
  partition: region
  weights: staged
  pool3d: batch             # the window slides along the batch axis
  fusion: none              # one layer after another
compare:
  joined along width: {mapping.pool3d: width}
  joined along height: {mapping.pool3d: height}
  dense 3D: {mapping.conv3d: native}
baseline: dense 3D
