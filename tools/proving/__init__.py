"""The steps of `prove`: tracing both kernels, comparing fingerprints, and finding witnesses."""
