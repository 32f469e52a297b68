# Rebuilds the committed PTX. `make install` in the parent folder provides nvcc.
NVCC ?= $(firstword $(wildcard ../.venv/lib/python3*/site-packages/nvidia/cu13/bin/nvcc) nvcc)

all: $(patsubst %.cu,%.ptx,$(wildcard *.cu))

enc4.ptx: fp8_tiles.cuh
enc4.ptx: FLAGS = -arch=sm_89 --use_fast_math
mlp_fp8.ptx: FLAGS = -arch=sm_89
mlp_f16.ptx: FLAGS = -arch=sm_80 --use_fast_math
opgrad.ptx: FLAGS = -arch=sm_90
FLAGS = -arch=sm_80

%.ptx: %.cu
	$(NVCC) -std=c++17 -ptx $(FLAGS) -o $@ $<

.PHONY: all
.DELETE_ON_ERROR:
