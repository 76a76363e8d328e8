// The members of .npz files and the chunks of EXR files, a thread block for each.
// Whatever a file holds, every access stays inside that file's own buffers and every loop ends.
#include "../cuda_inflate/common.cuh"
#include "../cuda_inflate/crc.cuh"
#include "../cuda_inflate/inflate.cuh"
#include "npz.cuh"
#include "exr.cuh"
