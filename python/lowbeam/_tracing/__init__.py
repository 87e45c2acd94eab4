"""Traces a module to an exported program, and imports that into the IR. Every module here imports torch."""
