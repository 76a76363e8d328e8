// Each depth pixel is drawn into the image as a quadrilateral, and the nearest is kept. register.py has the method.

#include "lens.cuh"

constexpr int COLUMNS = 32, ROWS = 16, CORNERS = (COLUMNS + 1) * (ROWS + 1);  // of a block's tile
constexpr int THREADS = 128, FRAMES = 4;  // a block's frames share their rays, which are costly, if they can
constexpr float SAME_SURFACE = 0.05f, MARGIN = 1.0f / 256;
constexpr u32 FARTHEST = 0x7fffffff;

// Whether the place (x, y) is on the inner side of the edge from corner a to corner b.
__device__ __forceinline__ bool within(const float* u, const float* v, int a, int b, float x, float y) {
    float du = u[b] - u[a], dv = v[b] - v[a];
    return du * (y - v[a]) - dv * (x - u[a]) >= -MARGIN * (fabsf(du) + fabsf(dv));
}

__device__ __forceinline__ float none() {
    Bits nan;
    nan.bits = FARTHEST;
    return nan.number;
}

// Whether a frame's row of a table, which may be null, differs from the row before. Each thread compares one number.
__device__ __forceinline__ bool changes(const float* table, int frame, int count) {
    int i = threadIdx.x % 32;
    return table && i < count && table[(i64)frame * count + i] != table[(i64)(frame - 1) * count + i];
}

// Blocks are (run of frames and tile across, tile down). `valid` may be null, and `winners` starts as zeros.
extern "C" __global__ void draw(const float* __restrict__ depth, const u8* __restrict__ valid, u64* all_winners,
                                const float* depth_intrinsics, const float* depth_distortion, const float* to_img,
                                const float* intrinsics, const float* distortion, const u8* fisheyes, i64 frames,
                                i64 depth_height, i64 depth_width, i64 height, i64 width) {
    // The tile with a border, 0 where unknown; and the corners' rays in the image's axes, with z as NaN for none.
    __shared__ float tile[(ROWS + 2) * (COLUMNS + 2)], ray_x[CORNERS], ray_y[CORNERS], ray_z[CORNERS];
    // Where a corner within one surface falls in the image. For any other, u is NaN.
    __shared__ float common_u[CORNERS], common_v[CORNERS];
    int rows = depth_height, columns = depth_width, tiles = (columns + COLUMNS - 1) / COLUMNS;
    int first = blockIdx.x / tiles * FRAMES, left = blockIdx.x % tiles * COLUMNS, top = blockIdx.y * ROWS;
    int last_x = width - 1, last_y = height - 1;
    for (int frame = first; frame < min((int)frames, first + FRAMES); ++frame) {
        const float* m = to_img + frame * 16LL;
        bool new_rays = __syncthreads_or(frame == first || changes(depth_intrinsics, frame, 9) ||
                                         changes(depth_distortion, frame, 8) || changes(to_img, frame, 16));
        for (int i = threadIdx.x; i < (ROWS + 2) * (COLUMNS + 2); i += THREADS) {
            int x = left - 1 + i % (COLUMNS + 2), y = top - 1 + i / (COLUMNS + 2);
            i64 at = frame * depth_height * depth_width + y * columns + x;
            bool inside = x >= 0 && x < columns && y >= 0 && y < rows;
            float z = inside ? depth[at] : 0;
            tile[i] = inside && (!valid || valid[at]) && z > 0 && z < 1e30f ? z : 0;
        }
        if (new_rays) {
            Lens own(depth_intrinsics, depth_distortion, nullptr, frame);
            for (int i = threadIdx.x; i < CORNERS; i += THREADS) {
                float x = left + i % (COLUMNS + 1) - 0.5f, y = top + i / (COLUMNS + 1) - 0.5f;
                bool found = own.unproject(x, y);
                ray_x[i] = m[0] * x + m[1] * y + m[2], ray_y[i] = m[4] * x + m[5] * y + m[6];
                ray_z[i] = found ? m[8] * x + m[9] * y + m[10] : none();
            }
        }
        __syncthreads();

        Lens lens(intrinsics, distortion, fisheyes, frame);
        float shift_x = m[3], shift_y = m[7], shift_z = m[11];
        auto project = [&](int ray, float at, float& u, float& v) {
            float ahead = ray_z[ray] * at + shift_z, over = __fdividef(1, ahead);
            u = (ray_x[ray] * at + shift_x) * over, v = (ray_y[ray] * at + shift_y) * over;
            return lens.project(u, v) && ahead > 0 && fabsf(u) + fabsf(v) < 1e6f;
        };
        for (int i = threadIdx.x; i < CORNERS; i += THREADS) {
            const float* around = tile + i + i / (COLUMNS + 1);
            float a = around[0], b = around[1], c = around[COLUMNS + 2], d = around[COLUMNS + 3], u = 0, v = 0;
            float low = fminf(fminf(a, b), fminf(c, d)), high = fmaxf(fmaxf(a, b), fmaxf(c, d));
            bool common = low > 0 && high - low <= SAME_SURFACE * low && project(i, (a + b + c + d) * 0.25f, u, v);
            common_u[i] = common ? u : none(), common_v[i] = v;
        }
        __syncthreads();

        u64* winners = all_winners + frame * height * width;
        for (int i = threadIdx.x; i < ROWS * COLUMNS; i += THREADS) {
            int column = i % COLUMNS, row = i / COLUMNS;
            float z = tile[(row + 1) * (COLUMNS + 2) + column + 1], u[4], v[4], centre = 0;
            if (z == 0) continue;
            bool seen = true;
#pragma unroll
            for (int corner = 0; corner < 4; ++corner) {  // clockwise from the top left
                int x = column + (corner == 1 || corner == 2), y = row + (corner >= 2), ray = y * (COLUMNS + 1) + x;
                u[corner] = common_u[ray], v[corner] = common_v[ray], centre += ray_z[ray];
                if (u[corner] == u[corner]) continue;
                float sum = 0, count = 0;
#pragma unroll
                for (int n = 0; n < 4; ++n) {
                    float other = tile[(y + n / 2) * (COLUMNS + 2) + x + n % 2];
                    if (fabsf(other - z) <= SAME_SURFACE * z) sum += other, ++count;
                }
                seen &= project(ray, __fdividef(sum, count), u[corner], v[corner]);
            }
            Bits nearness;
            nearness.number = centre * 0.25f * z + shift_z;
            if (!seen || !(nearness.number > 0)) continue;
            u64 key = (u64)(FARTHEST - nearness.bits) << 32 | (u32)((top + row) * columns + left + column);
            int x0 = max((int)ceilf(fminf(fminf(u[0], u[1]), fminf(u[2], u[3])) - MARGIN), 0);
            int y0 = max((int)ceilf(fminf(fminf(v[0], v[1]), fminf(v[2], v[3])) - MARGIN), 0);
            int x1 = min((int)floorf(fmaxf(fmaxf(u[0], u[1]), fmaxf(u[2], u[3])) + MARGIN), last_x);
            int y1 = min((int)floorf(fmaxf(fmaxf(v[0], v[1]), fmaxf(v[2], v[3])) + MARGIN), last_y);
            for (int y = y0; y <= y1; ++y)
                for (int x = x0; x <= x1; ++x)
                    if (within(u, v, 2, 0, x, y) & within(u, v, 0, 1, x, y) & within(u, v, 1, 2, x, y) ||
                        within(u, v, 0, 2, x, y) & within(u, v, 2, 3, x, y) & within(u, v, 3, 0, x, y))
                        atomicMax(winners + y * width + x, key);
        }
    }
}

// `wanted` may be null.
extern "C" __global__ void read_off(const u64* __restrict__ winners, const u8* __restrict__ wanted,
                                    float* __restrict__ depth, u8* __restrict__ valid, i64 count) {
    for (i64 i = blockIdx.x * 1024LL + threadIdx.x; i < min(count, (blockIdx.x + 1) * 1024LL); i += blockDim.x) {
        u64 key = winners[i];
        bool known = key && (!wanted || wanted[i]);
        Bits z;
        z.bits = known ? FARTHEST - (u32)(key >> 32) : 0;
        depth[i] = z.number, valid[i] = known;
    }
}
