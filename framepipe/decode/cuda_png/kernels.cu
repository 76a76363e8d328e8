// PNG on the GPU, a thread block for each file: join_chunks, then inflate, then an unfilter kernel.
// Whatever a file holds, every access stays inside that file's own buffers and every loop ends.
#include "common.cuh"
#include "chunks.cuh"
#include "huffman.cuh"
#include "backrefs.cuh"
#include "inflate.cuh"
#include "unfilter.cuh"
