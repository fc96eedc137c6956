"""What an Arm NN app sends, as the items of a capture and back. Files, the host and the app side share it."""
