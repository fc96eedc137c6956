"""What the engine backends share: the interface of a loaded model, inputs, and watching a program."""
