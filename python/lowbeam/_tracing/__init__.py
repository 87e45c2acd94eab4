"""From a live module to an exported program, and from that to the IR. Importing any of this imports torch."""
