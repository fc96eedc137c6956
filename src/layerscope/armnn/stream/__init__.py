"""Converts between an Arm NN app's stream and capture items.

Used by stream files, the host and the client.
"""
