"""One descriptor of a kernel, and its renderings; see docs/report.md."""
