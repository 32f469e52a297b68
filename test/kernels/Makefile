# Rebuilds ptx/*.ptx, which is committed so that the tests need neither compiler. No GPU is needed.
#
#   make -B TRITON_PYTHON=/path/to/python    an environment with triton==3.9.0
#   make check                               assemble every file
#
# The committed files come from nvcc 13.0 and Triton 3.9.0 (3.6.0 for tl_pipelined_matmul).
# expected.toml lists the kernels.

NVCC ?= $(wildcard ../../.venv/lib/python3*/site-packages/nvidia/cu13/bin/nvcc)
PTXAS ?= $(NVCC:nvcc=ptxas)
TRITON_PYTHON ?= python3

KERNELS := $(shell sed -n 's/^\[\(.*\)\]$$/\1/p' expected.toml)

.PHONY: all check
.DELETE_ON_ERROR:

all: $(KERNELS:%=ptx/%.ptx)

ptx/cu_%.ptx: cuda/cu_%.cu cuda/common.cuh cuda/pipeline.cuh
	$(NVCC) -ptx $(shell sed -n 's|^// nvcc:||p' $<) $< -o $@

ptx/tl_%.ptx: triton_kernels.py
	$(TRITON_PYTHON) $< $@

check:
	set -e; for file in $(KERNELS:%=ptx/%.ptx); do \
	  $(PTXAS) -arch=$$(awk '$$1 == ".target" { print $$2 }' $$file) $$file -o /dev/null; \
	done
