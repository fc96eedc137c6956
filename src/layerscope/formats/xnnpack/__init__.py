"""Names the kernels that XNNPACK reports, for the engines that delegate to it."""
