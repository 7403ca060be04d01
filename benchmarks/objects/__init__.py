"""Times labelling, distances, measurements and counting beside their fastest peers."""
