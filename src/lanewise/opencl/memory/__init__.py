"""OpenCL's buffers, images and samplers, and the commands that transfer their contents."""
