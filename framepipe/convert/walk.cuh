// Each thread makes RUN consecutive elements of a contiguous [N,C,H,W] result, and stores them at once.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

constexpr int RUN = 4;

template <typename T>
struct alignas(sizeof(T) * RUN > 16 ? 16 : sizeof(T) * RUN) Run {
    T at[RUN];
};

// The result has under 2^31 elements, which keeps these divisions cheap.
struct Walk {
    u32 first, count, channels, height, width, n, c, y, x;

    __device__ Walk(i64 total, i64 channels_, i64 height_, i64 width_)
        : channels(channels_), height(height_), width(width_) {
        first = (blockIdx.x * blockDim.x + threadIdx.x) * RUN;
        count = first >= total ? 0 : total - first < RUN ? total - first : RUN;
        u32 row = first / width, plane = row / height;
        x = first - row * width;
        y = row - plane * height;
        n = plane / channels;
        c = plane - n * channels;
    }

    __device__ bool within_a_row() const { return count == RUN && x + RUN <= width; }

    __device__ void step() {
        if (++x < width) return;
        x = 0;
        if (++y < height) return;
        y = 0;
        if (++c < channels) return;
        c = 0;
        ++n;
    }
};

template <typename T>
__device__ void store(T* result, const Walk& walk, const Run<T>& run) {
    *reinterpret_cast<Run<T>*>(result + walk.first) = run;
}
