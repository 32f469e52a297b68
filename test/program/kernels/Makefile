# Rebuilds the committed PTX, from nvcc 13.0, CuTe of CUTLASS 4 and Triton 3.6.0.
#
#   make -B CUTLASS=/folder/that/holds/include
NVCC ?= nvcc
TRITON := paged_attention.ptx persistent_tf32.ptx window_attention.ptx expert_int8.ptx \
	strided_convolution.ptx lane_moments.ptx lane_softmax.ptx updated_and_read_back.ptx \
	running_mean_attention.ptx norm_after_matmul.ptx

all: $(patsubst %.cu,%.ptx,$(wildcard *.cu)) $(TRITON)

%.ptx: %.cu
	$(NVCC) -std=c++17 -O3 -DNDEBUG -arch=sm_89 --expt-relaxed-constexpr -I$(CUTLASS)/include -ptx $< -o $@

$(TRITON): triton_kernels.py
	../../../.venv/bin/python $<

.PHONY: all
