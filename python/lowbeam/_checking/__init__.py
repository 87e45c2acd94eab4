"""`lowbeam.check`: what lies before the IR, and the consumers of files. The rest is native."""
