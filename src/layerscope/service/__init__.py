"""The profiling service: counters, the threads that sample and drain, and the sinks."""
