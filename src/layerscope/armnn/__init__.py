"""Everything that speaks Arm NN above the bytes: client, host, stream files and profiler output."""
