// A block makes one row of both eyes' views, in shared memory. `operators.py` explains each step.

typedef unsigned char u8;
typedef unsigned short u16;
typedef long long i64;

constexpr int THREADS = 256, BITS = 4, ONE = 1 << BITS, SHARE_BITS = 8, NOTHING = -(1 << 30);

// Where a pixel of the image lies among depth's, along one axis.
struct Between {
    int own, other, share;

    __device__ Between(int at, int old_size, int new_size) {
        unsigned centre = (2 * at + 1) * old_size, twice = 2 * new_size;
        own = centre / twice;
        int off = (int)centre - (2 * own + 1) * new_size;
        other = min(max(own + (off > 0) - (off < 0), 0), old_size - 1);
        share = ((unsigned)abs(off) << SHARE_BITS) / twice;
    }

    __device__ int enlarged(int first, int second) const {
        if (min(first, second) == NOTHING) return first;
        return first + (((second - first) * share + (1 << (SHARE_BITS - 1))) >> SHARE_BITS);
    }
};

// One frame's depth, read as shifts.
struct Depth {
    const float* values;
    const u8* valid;
    int height, width, reach, steepest_surface;
    bool distances, is_enlarged;
    float low, high, screen, gain, most;

    __device__ int shift_of(float closeness) const {
        float shift = (fminf(fmaxf(closeness, low), high) - screen) * gain * (ONE / 2);
        return shift != shift ? 0 : (int)rintf(fminf(fmaxf(shift, -most), most));
    }

    __device__ int at(int y, int x) const {
        if ((unsigned)y >= (unsigned)height || (unsigned)x >= (unsigned)width) return NOTHING;
        float value = __ldg(values + (y * width + x));
        bool known = !valid || __ldg(valid + (y * width + x));
        if (!known || !(fabsf(value) <= 3.402823466e38f) || (distances && value <= 0)) return NOTHING;
        return shift_of(distances ? 1.0f / value : value);
    }

    __device__ static int slope(int before, int own, int after) {
        if (min(before, after) == NOTHING) return 0;
        return max(min(own - before, after - own), -max(own - before, after - own));
    }

    __device__ int widened(int y, int x) const {
        int own = at(y, x), left = at(y, x - 1), right = at(y, x + 1), up = at(y - 1, x), down = at(y + 1, x);
        if (own == NOTHING) return NOTHING;
        int top = max(max(own, max(left, right)), max(up, down)), base = own;
        if (is_enlarged) {
            base = top;
            for (int side = -1; side <= 1; side += 2) base = max(base, max(at(y - 1, x + side), at(y + 1, x + side)));
        }
        int excess = max(slope(left, own, right), slope(up, own, down)) - steepest_surface;
        if (excess <= 0) return base;
        for (int i = 0; i < 4; ++i) {
            int step = (i & 1 ? -1 : 1) * (i & 2 ? reach : reach / 2);
            top = max(top, max(at(y, x + step), at(y + step, x)));
        }
        return max(base, min(base + min(excess, 1 << 16) * reach, top));
    }
};

// A bit for each known pixel of a row, so that a hole finds its ends 32 pixels at a time.
__device__ void mark_known(const int* row, int width, unsigned* known) {
    __syncthreads();
    for (int x = threadIdx.x; x < ((width + 31) & ~31); x += THREADS) {
        unsigned bits = __ballot_sync(~0u, x < width && row[x] != NOTHING);
        if (x % 32 == 0) known[x / 32] = bits;
    }
    __syncthreads();
}

__device__ int background(const int* row, int width, const unsigned* known, int x) {
    if (row[x] != NOTHING) return x;
    int first = x / 32, last = first;
    unsigned below = (1u << x % 32) - 1, before = known[first] & below, after = known[last] & ~below;
    while (!before && first > 0) before = known[--first];
    while (!after && last < (width - 1) / 32) after = known[++last];
    int left = first * 32 + 31 - __clz(before), right = last * 32 + __ffs(after) - 1;
    if (!before || !after) return before ? left : after ? right : x;
    return row[left] <= row[right] ? left : right;
}

// Leaves row y's shifts in `shifts`.
__device__ void find_shifts(const Depth& depth, int y, int height, int width, int rim, int* shifts, int* spare,
                            unsigned* known) {
    Between rows(y, depth.height, height);
    for (int x = threadIdx.x; x < depth.width; x += THREADS) {
        int own = depth.widened(rows.own, x);
        spare[x] = rows.share ? rows.enlarged(own, depth.widened(rows.other, x)) : own;
    }
    __syncthreads();
    for (int x = threadIdx.x; x < width; x += THREADS) {
        if (depth.width == width) {
            shifts[x] = spare[x];
            continue;
        }
        Between columns(x, depth.width, width);
        shifts[x] = columns.enlarged(spare[columns.own], spare[columns.other]);
    }
    mark_known(shifts, width, known);
    for (int x = threadIdx.x; x < width; x += THREADS) {
        int shift = shifts[background(shifts, width, known, x)];
        spare[x] = shift == NOTHING ? depth.shift_of(0) : shift;
    }
    __syncthreads();
    for (int x = threadIdx.x; x < width; x += THREADS) {
        int shift = NOTHING;
        for (int at = max(x - rim, 0); at <= min(x + rim, width - 1); ++at) shift = max(shift, spare[at]);
        shifts[x] = shift;
    }
}

__device__ void land(const int* shifts, int width, int direction, int* landed, unsigned* known) {
    __syncthreads();
    for (int x = threadIdx.x; x < width; x += THREADS) landed[x] = NOTHING;
    __syncthreads();
    for (int x = threadIdx.x; x < width; x += THREADS) {
        int shift = shifts[x], lands = x * ONE + shift * direction;
        int left = lands >> BITS, right = (lands + ONE - 1) >> BITS;
        if ((unsigned)left < (unsigned)width) atomicMax(landed + left, shift);
        if ((unsigned)right < (unsigned)width) atomicMax(landed + right, shift);
    }
    mark_known(landed, width, known);
}

struct Colour {
    int of[3];
};

template <typename T>
__device__ Colour view(const T* row, int plane, int width, const int* landed, const unsigned* known, int direction,
                       int x) {
    x = background(landed, width, known, x);
    int source = min(max(x * ONE - landed[x] * direction, 0), (width - 1) * ONE);
    int left = source >> BITS, share = source & (ONE - 1), right = min(left + 1, width - 1);
    Colour colour;
    for (int c = 0; c < 3; ++c) {
        int first = __ldg(row + (c * plane + left)), second = __ldg(row + (c * plane + right));
        colour.of[c] = (first * (ONE - share) + second * share + ONE / 2) >> BITS;
    }
    return colour;
}

// Each eye's view starts at its `first` within a plane of the result.
struct Layout {
    int height, width, left_first, right_first;
    bool half_rows, half_columns, anaglyph;
};

template <typename T, int MOST>
__device__ void views(const T* img, Depth depth, const float* mapping, T* result, int height, int width, int rim,
                      Layout layout) {
    __shared__ int shifts[MOST], landed[MOST];
    __shared__ unsigned known[MOST / 32];
    int rows = (height + layout.half_rows) >> layout.half_rows, row = blockIdx.x % rows;
    int columns = (width + layout.half_columns) >> layout.half_columns;
    int plane = height * width, result_plane = layout.height * layout.width;
    i64 frame = blockIdx.x / rows;
    img += frame * 3 * plane;
    result += frame * 3 * result_plane + row * layout.width;
    mapping += frame * 4;
    depth.values += frame * depth.height * depth.width;
    if (depth.valid) depth.valid += frame * depth.height * depth.width;
    depth.low = mapping[0], depth.high = mapping[1], depth.screen = mapping[2], depth.gain = mapping[3];

    // With half the rows, a thread mixes the second into what it wrote for the first.
    for (int second = 0; second <= (int)layout.half_rows; ++second) {
        int y = min((row << layout.half_rows) + second, height - 1);
        __syncthreads();
        find_shifts(depth, y, height, width, rim, shifts, landed, known);
        for (int direction = 1; direction >= -1; direction -= 2) {
            land(shifts, width, direction, landed, known);
            T* into = result + (direction > 0 ? layout.left_first : layout.right_first);
            for (int x = threadIdx.x; x < columns; x += THREADS) {
                auto seen = [&](int at) { return view(img + y * width, plane, width, landed, known, direction, at); };
                Colour colour = seen(x << layout.half_columns);
                if (layout.half_columns) {
                    Colour next = seen(min(2 * x + 1, width - 1));
                    for (int c = 0; c < 3; ++c) colour.of[c] = (colour.of[c] + next.of[c] + 1) >> 1;
                }
                if (layout.anaglyph && direction > 0) {
                    into[x] = (77 * colour.of[0] + 150 * colour.of[1] + 29 * colour.of[2] + 128) >> 8;
                    continue;
                }
                for (int c = 0; c < 3; ++c) {
                    T* to = into + (c * result_plane + x);
                    if (c || !layout.anaglyph) *to = second ? (*to + colour.of[c] + 1) >> 1 : colour.of[c];
                }
            }
        }
    }
}

// Named for the bytes of a colour, and the greatest width.
#define VIEWS(name, T, MOST)                                                                                  \
    extern "C" __global__ void __launch_bounds__(THREADS, 4)                                                  \
        name(const T* img, const float* values, const u8* valid, const float* mapping, T* result, i64 height, \
             i64 width, i64 depth_height, i64 depth_width, i64 distances, i64 rim, i64 reach,                 \
             i64 steepest_surface, i64 result_height, i64 result_width, i64 left_first, i64 right_first,      \
             i64 half_rows, i64 half_columns, i64 anaglyph) {                                                 \
        Depth depth{values, valid, (int)depth_height, (int)depth_width, (int)reach, (int)steepest_surface,    \
                    distances != 0, depth_height != height || depth_width != width};                          \
        depth.most = width * ONE;                                                                             \
        Layout layout{(int)result_height, (int)result_width, (int)left_first, (int)right_first,               \
                      half_rows != 0, half_columns != 0, anaglyph != 0};                                      \
        views<T, MOST>(img, depth, mapping, result, height, width, rim, layout);                              \
    }

VIEWS(views_1_2048, u8, 2048)
VIEWS(views_2_2048, u16, 2048)
VIEWS(views_1_5888, u8, 5888)
VIEWS(views_2_5888, u16, 5888)
