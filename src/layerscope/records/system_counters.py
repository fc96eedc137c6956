"""The names under which the `system` backend's counters appear in a capture."""

CATEGORY = "System"

CPU_TIME = "CPU time"
RESIDENT_MEMORY = "Resident memory"
MINOR_FAULTS = "Minor page faults"
MAJOR_FAULTS = "Major page faults"
VOLUNTARY_SWITCHES = "Voluntary context switches"
INVOLUNTARY_SWITCHES = "Involuntary context switches"
CORE_LOAD = "Core load"
CPU_FREQUENCY = "CPU frequency"
UNDER_VOLTAGE = "Under-voltage"
THROTTLED = "Throttled"
TIME_ON_CORES = {kind: f"Time on {kind} cores" for kind in ("big", "mid", "little")}

# Each of these two is followed by a space and its sensor's name.
TEMPERATURE = "Temperature"
ENERGY = "Energy"
