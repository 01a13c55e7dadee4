"""The part of the node that belongs to the job, and how the tests share it.

gpus.py      finds the job's GPUs
limits.py    finds its cores and memory
hardware.py  decides whether the tests run on a GPU
workers.py   decides how many pytest-xdist workers there are, and which cores each gets
"""
