"""The OpenCL target: the planner's stages as OpenCL C, and running that on a device."""
