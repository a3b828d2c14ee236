"""A saved graph's transformer layers on numba kernels, for x86 CPUs with AVX-512 VNNI."""
