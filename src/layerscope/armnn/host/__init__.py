"""The listening end of Arm NN's protocol."""
