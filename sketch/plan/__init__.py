"""Graph to stages: simplify, fuse, choose layouts and place buffers. It knows no target."""
