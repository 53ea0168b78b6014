"""Read design points as JSON, and print the seconds that each takes. Any release can run this."""

import json
import sys
import time

import dspsim

durations = []
for source, overrides in json.load(sys.stdin):
    start = time.perf_counter()
    dspsim.run(source, overrides, timing_only=True).to_dict()
    durations.append(time.perf_counter() - start)
print(json.dumps(durations))
