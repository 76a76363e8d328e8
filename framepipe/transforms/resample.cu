// Each sample's own box of its frames, brought to one size. A thread makes one pixel, in all its channels.

typedef unsigned char u8;
typedef long long i64;

// Rows or columns. The box is counted in the `of` pixels of the image, and the stream has `source` of them.
struct Axis {
    i64 start, extent, of, source, length, at;

    // In whole numbers, so that a centre on a border falls the same way on every machine.
    __device__ i64 nearest() const { return (2 * start * length + (2 * at + 1) * extent) * source / (2 * length * of); }

    __device__ int own(i64 edge) const { return of == source ? edge : (2 * edge * source + of) / (2 * of); }
};

// The source pixels under Pillow's antialiasing filter, which reaches RADIUS pixels: 1 is linear, and 2 cubic.
template <int RADIUS>
struct Taps {
    int first, stop;
    float centre, step, total;

    __device__ Taps(const Axis& axis) {
        int low = min(axis.own(axis.start), (int)axis.source - 1);
        int extent = max(axis.own(axis.start + axis.extent) - low, 1);
        float scale = (float)extent / axis.length, width = max(scale, 1.0f), middle = (axis.at + 0.5f) * scale;
        int from = max((int)(middle - RADIUS * width + 0.5f), 0);
        first = low + from, stop = low + min((int)(middle + RADIUS * width + 0.5f), extent);
        centre = middle - 0.5f - from, step = 1 / width, total = 0;
        for (int at = first; at < stop; ++at) total += weight(at);
    }

    __device__ float weight(int at) const {
        float x = fabsf((at - first - centre) * step);
        if (RADIUS == 1) return max(1 - x, 0.0f);
        return x < 1 ? (1.5f * x - 2.5f) * x * x + 1 : x < 2 ? ((2.5f - 0.5f * x) * x - 4) * x + 2 : 0;
    }
};

template <typename T>
__device__ float stored(float value) {
    return sizeof(T) == 1 ? min(max(floorf(value + 0.5f), 0.0f), 255.0f) : value;
}

// Bytes are rounded and clamped after each axis, as Pillow and torch on the CPU do.
template <int RADIUS, typename T>
__device__ void filter(const T* __restrict__ frame, T* __restrict__ result, const Axis& y, const Axis& x) {
    Taps<RADIUS> rows(y), columns(x);
    i64 plane = y.source * x.source;
    float sums[3] = {}, per_column = 1 / columns.total;
    for (int row = rows.first; row < rows.stop; ++row) {
        const T* line = frame + row * x.source;
        float across[3] = {};
        for (int column = columns.first; column < columns.stop; ++column) {
            float weight = columns.weight(column);
            for (int c = 0; c < 3; ++c) across[c] += weight * line[c * plane + column];
        }
        float weight = rows.weight(row);
        for (int c = 0; c < 3; ++c) sums[c] += weight * stored<T>(across[c] * per_column);
    }
    for (int c = 0; c < 3; ++c) result[c * y.length * x.length] = stored<T>(sums[c] / rows.total);
}

// `boxes` is [4, samples]: top, left, height and width. A sample has `count` frames, of three channels if filtered.
#define RESAMPLE(name, RADIUS, T)                                                                              \
    extern "C" __global__ void name(const T* frames, const int* boxes, T* result, i64 samples, i64 count,      \
                                    i64 channels, i64 height, i64 width, i64 source_height, i64 source_width,  \
                                    i64 of_height, i64 of_width) {                                             \
        unsigned pixels = height * width, blocks = (pixels + blockDim.x - 1) / blockDim.x;                     \
        unsigned frame = blockIdx.x / blocks, pixel = blockIdx.x % blocks * blockDim.x + threadIdx.x;          \
        if (pixel >= pixels) return;                                                                           \
        const int* box = boxes + frame / (unsigned)count;                                                      \
        Axis y{box[0], box[2 * samples], of_height, source_height, height, pixel / (unsigned)width};           \
        Axis x{box[samples], box[3 * samples], of_width, source_width, width, pixel % (unsigned)width};        \
        i64 plane = source_height * source_width;                                                              \
        frames += frame * channels * plane, result += frame * channels * pixels + pixel;                       \
        if constexpr (RADIUS > 0) return filter<RADIUS>(frames, result, y, x);                                 \
        frames += y.nearest() * source_width + x.nearest();                                                    \
        for (i64 c = 0; c < channels; ++c) result[c * pixels] = frames[c * plane];                             \
    }

// Named for the bytes of an element.
RESAMPLE(nearest_1, 0, u8)
RESAMPLE(nearest_2, 0, short)
RESAMPLE(nearest_4, 0, int)
RESAMPLE(nearest_8, 0, i64)
RESAMPLE(bilinear_1, 1, u8)
RESAMPLE(bilinear_4, 1, float)
RESAMPLE(bicubic_1, 2, u8)
RESAMPLE(bicubic_4, 2, float)
