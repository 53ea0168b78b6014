# A traffic camera: two networks at their own rates, while video and a display also use DDR
name: camera
platform: am69a
stream:
  background_ddr: 6 GB/s    # camera, image processor, encoder and display
tasks:                      # cores are left out, so the mapper divides them
  traffic:
    network: traffic.onnx   # finds the vehicles in each frame; see the traffic scenario
    seed: 5
    traffic: {}
    rate: 30 fps
  classifier:
    network: mobilenet_v2   # classifies a crop of each new vehicle, with seeded weights
    rate: 120 fps
    deadline: 5 ms
