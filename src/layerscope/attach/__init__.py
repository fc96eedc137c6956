"""Profiles a running program: the work behind `record` and `ls.profile`.

Every Python process of the program imports `agent` as it starts. Until there is something to record, that
loads only the standard library: NumPy reads settings on import that the program may have yet to make.
"""
