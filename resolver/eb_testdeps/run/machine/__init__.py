"""What the job has of the node, and how the tests share it.

`gpus` and `limits` find the job's GPUs, cores and memory. `hardware` decides whether the tests run on a GPU, and
`workers` how many run at once.
"""
