"""The parts of writing C that all targets share: expressions, holes, templates and tidying."""
