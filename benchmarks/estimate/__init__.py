"""Estimates, without a GPU, how long a micro-batch takes on an H100: stock against patched. It measures no time.

ms-swift's real trainer runs models of real size on meta tensors. `device` counts the work, `h100` prices it and stands
in for torch's choice of kernel, `cases` has the runs, and `training` drives the trainer.
"""
