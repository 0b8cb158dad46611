# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""Keeps a training run alive when cuDNN attention fails, and reports how the run goes.

Start reading at `_features.py`. No feature changes what the model learns, and none may break a run.
Nothing is imported here, so that the attention modules can be used with torch alone.
"""
