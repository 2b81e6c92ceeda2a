"""Usage: python launch.py run|check|explain"""

import os
import sys

import numpy as np

import lanewise as lw

os.chdir(os.path.dirname(os.path.abspath(__file__)))
kernel = lw.load('scale.cl', '-DTILE=8')['scale']
memory = {name: np.load(f"{name}.npy") for name in ['out', 'in']}
args = [
    memory['out'],
    memory['in'],
    (2.0),
]
action = kernel if sys.argv[1:] in ([], ["run"]) else getattr(kernel, sys.argv[1])
report = action((16,), (8,), *args, offset=(8,))
print(report or "", end="\n" if report else "")
sys.exit(bool(getattr(report, "findings", None)))
