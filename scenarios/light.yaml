# The light network beside the plain 3x3 network that it replaces
# Both have the traffic model's widths, with seeded weights. Each middle layer of the light one is
# P 1x1 kernels, then J 1x1 beside L 3x3 kernels, where P = J + 3*L. The plain one has J + L 3x3
# kernels there.
name: light
network: light
platform: c6678
compare:
  plain 3x3: {network: plain}
baseline: plain 3x3
