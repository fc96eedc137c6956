"""Arm NN support built on `layerscope.protocol`: client, host, stream files and profiler output."""
