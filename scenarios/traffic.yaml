# Vehicles, queue length and congestion from a road photo, run from compressed weights
# Without --input, the image is a road scene that dspsim draws from the seed.
# The model was trained on part of "Vehicle_Detection_YOLOv8" (v3), by Roboflow user farzad,
# CC BY 4.0: universe.roboflow.com/farzad/vehicle_detection_yolov8
name: traffic
network: traffic.onnx       # the light network, trained and pruned
platform: c6678
seed: 5
preprocess: {contrast: local}   # as in training: cancels shade, dusk and glare
compression:                # with no threshold or sparsity, the model's zeros stay as they are
  coding: huffman
  execute: auto
traffic:
  min_score: 0.5            # the least score that counts as a vehicle
  queue_gap: 0.5            # the most road between two vehicles of a queue, in box heights
  queue_offset: 1.2         # the most that they stand apart sideways, in box widths
  moderate_vehicles: 8      # moderate: this many vehicles, or a queue this long
  moderate_queue: 3
  congested_vehicles: 12    # congested: this many vehicles, and a queue this long
  congested_queue: 5
compare:
  dense: {compression: none}  # the same weights, stored and multiplied with their zeros
baseline: dense
