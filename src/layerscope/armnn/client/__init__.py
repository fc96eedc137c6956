"""The app's end of Arm NN's protocol."""
