"""Windows and stencils, as passes that hand tiles to each other through local memory."""
