// The rule of yuv.py, from planes with any strides to contiguous RGB. A thread takes 8 pixels of a row.
// The kernels are named for the bytes of a code and of a result.

typedef unsigned char u8;
typedef unsigned short u16;
typedef long long i64;

constexpr int PIXELS = 8;
constexpr int GAIN_BITS = 16;
constexpr int TERM_BITS = 6;

template <typename T>
struct alignas(PIXELS * sizeof(T)) Pixels {
    T at[PIXELS];
};

template <typename T>
__device__ bool whole(const T* first, int count) {
    return count == PIXELS && (unsigned long long)first % sizeof(Pixels<T>) == 0;
}

__device__ int term(int offset, int gain) { return (int)(((i64)offset * gain + (1 << (GAIN_BITS - 1))) >> GAIN_BITS); }

template <typename Out>
__device__ Out level(int sum) {
    constexpr int top = (1 << 8 * sizeof(Out)) - 1;
    int rounded = (sum + (1 << (TERM_BITS - 1))) >> TERM_BITS;
    return (Out)(rounded < 0 ? 0 : rounded > top ? top : rounded);
}

#define PARAMETERS(Code, Out)                                                                                  \
    const Code *__restrict__ luma, const Code *__restrict__ chroma, Out *__restrict__ rgb, i64 height,         \
        i64 width, i64 luma_frame, i64 luma_row, i64 luma_step, i64 chroma_frame, i64 chroma_plane,            \
        i64 chroma_row, i64 chroma_step, i64 shift_y, i64 shift_x, i64 bits, i64 black, i64 y_gain, i64 red_v, \
        i64 green_u, i64 green_v, i64 blue_u
#define ARGUMENTS                                                                                              \
    luma, chroma, rgb, height, width, luma_frame, luma_row, luma_step, chroma_frame, chroma_plane, chroma_row, \
        chroma_step, shift_y, shift_x, bits, black, y_gain, red_v, green_u, green_v, blue_u

template <typename Code, typename Out>
__device__ void convert(PARAMETERS(Code, Out)) {
    unsigned runs = (unsigned)(width + PIXELS - 1) / PIXELS, run = blockIdx.x * blockDim.x + threadIdx.x;
    int y = run / runs, x = run % runs * PIXELS, frame = blockIdx.y;
    if (y >= height) return;
    int count = width - x < PIXELS ? (int)width - x : PIXELS;
    int mask = (1 << bits) - 1, neutral = 1 << (bits - 1), shared = (1 << shift_x) - 1;

    const Code* from = luma + frame * luma_frame + y * luma_row + x * luma_step;
    Pixels<Code> codes = {};
    if (luma_step == 1 && whole(from, count)) {
        codes = *(const Pixels<Code>*)from;
    } else {
#pragma unroll
        for (int i = 0; i < PIXELS; ++i)
            if (i < count) codes.at[i] = from[i * luma_step];
    }

    const Code* pair = chroma + frame * chroma_frame + (y >> shift_y) * chroma_row + (x >> shift_x) * chroma_step;
    Pixels<Out> colours[3];
    int red = 0, green = 0, blue = 0;
#pragma unroll
    for (int i = 0; i < PIXELS; ++i) {
        if (!(i & shared) && i < count) {
            int u = (pair[0] & mask) - neutral, v = (pair[chroma_plane] & mask) - neutral;
            red = term(v, (int)red_v);
            green = term(u, (int)green_u) + term(v, (int)green_v);
            blue = term(u, (int)blue_u);
            pair += chroma_step;
        }
        int grey = term((codes.at[i] & mask) - (int)black, (int)y_gain);
        colours[0].at[i] = level<Out>(grey + red);
        colours[1].at[i] = level<Out>(grey + green);
        colours[2].at[i] = level<Out>(grey + blue);
    }

#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        Out* to = rgb + ((frame * 3 + channel) * height + y) * width + x;
        if (whole(to, count)) {
            *(Pixels<Out>*)to = colours[channel];
        } else {
#pragma unroll
            for (int i = 0; i < PIXELS; ++i)
                if (i < count) to[i] = colours[channel].at[i];
        }
    }
}

extern "C" __global__ void to_rgb_1_1(PARAMETERS(u8, u8)) { convert<u8, u8>(ARGUMENTS); }
extern "C" __global__ void to_rgb_2_1(PARAMETERS(u16, u8)) { convert<u16, u8>(ARGUMENTS); }
extern "C" __global__ void to_rgb_2_2(PARAMETERS(u16, u16)) { convert<u16, u16>(ARGUMENTS); }
