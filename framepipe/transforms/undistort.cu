// Each pixel finds its place in the distorted frame once, and fetches from there for several tensors.

#include "lens.cuh"

constexpr int ROWS = 4;  // for each thread, which spreads the cost of reading the camera

// `how` is channels * 16 + one of these, or + the bytes of an element that is copied from the nearest pixel.
enum { UNUSED = 0, BLEND_BYTES = 9, BLEND_FLOATS = 10, MARK_FILLED = 11 };

struct Place {
    bool filled;
    int nearest, corner, right, down;  // within a plane; the last two are steps from `corner`
    float across, along;
};

template <typename T>
__device__ void copy(const void* from, void* to, i64 first, int channels, i64 plane, int pixel, const Place& at) {
    for (int c = 0; c < channels; ++c, first += plane)
        ((T*)to)[first + pixel] = at.filled ? __ldg((const T*)from + first + at.nearest) : 0;
}

template <typename T>
__device__ void blend(const void* from, void* to, i64 first, int channels, i64 plane, int pixel, const Place& at) {
    for (int c = 0; c < channels; ++c, first += plane) {
        const T* p = (const T*)from + first + at.corner;
        float a = __ldg(p), b = __ldg(p + at.right), d = __ldg(p + at.down), e = __ldg(p + at.down + at.right);
        float upper = a + (b - a) * at.across, lower = d + (e - d) * at.across;
        float value = at.filled ? upper + (lower - upper) * at.along : 0;
        ((T*)to)[first + pixel] = sizeof(T) == 1 ? value + 0.5f : value;
    }
}

__device__ __forceinline__ void fetch(const void* from, void* to, i64 how, i64 frame, i64 plane, int pixel, const Place& at) {
    if (how == UNUSED) return;
    int channels = how >> 4;
    i64 first = frame * channels * plane;
    switch (how & 15) {
        case 1: return copy<u8>(from, to, first, channels, plane, pixel, at);
        case 2: return copy<u16>(from, to, first, channels, plane, pixel, at);
        case 4: return copy<u32>(from, to, first, channels, plane, pixel, at);
        case 8: return copy<u64>(from, to, first, channels, plane, pixel, at);
        case BLEND_BYTES: return blend<u8>(from, to, first, channels, plane, pixel, at);
        case BLEND_FLOATS: return blend<float>(from, to, first, channels, plane, pixel, at);
        case MARK_FILLED: ((u8*)to)[first + pixel] = at.filled;
    }
}

#define TENSOR(n) const void *from##n, void *to##n, i64 how##n
#define FETCH(n) fetch(from##n, to##n, how##n, frame, height * width, y * columns + x, at)

// Blocks are (frame, 32 columns, 8 * ROWS rows). The intrinsics are for frames of the camera's size.
extern "C" __global__ void undistort(const float* intrinsics, const float* distortion, const u8* fisheyes,
                                     i64 camera_height, i64 camera_width, i64 height, i64 width, TENSOR(0),
                                     TENSOR(1), TENSOR(2), TENSOR(3), TENSOR(4), TENSOR(5)) {
    int rows = height, columns = width, tiles = (columns + 31) / 32;
    int frame = blockIdx.x / tiles, x = blockIdx.x % tiles * 32 + threadIdx.x % 32;
    if (x >= columns) return;
    Lens lens(intrinsics, distortion, fisheyes, frame);
    if (height != camera_height || width != camera_width)
        lens.scale((float)columns / (int)camera_width, (float)rows / (int)camera_height);
    int top = blockIdx.y * 8 * ROWS;
    for (int y = top + threadIdx.x / 32; y < min(rows, top + 8 * ROWS); y += 8) {
        float u = x, v = y;
        lens.unproject_pinhole(u, v);
        Place at;
        at.filled = lens.project(u, v) && u >= -0.5f && u < columns - 0.5f && v >= -0.5f && v < rows - 0.5f;
        u = fminf(fmaxf(u, 0), columns - 1), v = fminf(fmaxf(v, 0), rows - 1);  // NaN becomes 0
        int left = u, upper = v;
        at.nearest = (int)(v + 0.5f) * columns + (int)(u + 0.5f), at.corner = upper * columns + left;
        at.right = left + 1 < columns, at.down = upper + 1 < rows ? columns : 0;
        at.across = u - left, at.along = v - upper;
        FETCH(0), FETCH(1), FETCH(2), FETCH(3), FETCH(4), FETCH(5);
    }
}
