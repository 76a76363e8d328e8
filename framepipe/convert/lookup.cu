// values[i] = table[codes[i]] and valid[i] = valid_table[codes[i]], for codes with any strides.
// The kernels are named for the bytes of a code and of a value. `valid` may be null.

#include "walk.cuh"

template <typename Code, typename Value>
__device__ void look_up(const Code* __restrict__ codes, const Value* __restrict__ table,
                        const u8* __restrict__ valid_table, Value* __restrict__ values, u8* __restrict__ valid,
                        Walk walk, i64 n_stride, i64 c_stride, i64 y_stride, i64 x_stride) {
    auto here = [&] { return codes + walk.n * n_stride + walk.c * c_stride + walk.y * y_stride + walk.x * x_stride; };
    if (!walk.within_a_row()) {
        for (u32 i = 0; i < walk.count; ++i, walk.step()) {
            Code code = *here();
            values[walk.first + i] = table[code];
            if (valid) valid[walk.first + i] = valid_table[code];
        }
        return;
    }
    const Code* from = here();
    Run<Code> found;
    Run<Value> run;
    for (int i = 0; i < RUN; ++i) found.at[i] = from[i * x_stride];
    for (int i = 0; i < RUN; ++i) run.at[i] = table[found.at[i]];
    store(values, walk, run);
    if (valid) {
        Run<u8> flags;
        for (int i = 0; i < RUN; ++i) flags.at[i] = valid_table[found.at[i]];
        store(valid, walk, flags);
    }
}

#define LOOKUP(name, Code, Value)                                                                              \
    extern "C" __global__ void name(const Code* codes, const Value* table, const u8* valid_table,              \
                                    Value* values, u8* valid, i64 frames, i64 channels, i64 height, i64 width, \
                                    i64 n_stride, i64 c_stride, i64 y_stride, i64 x_stride) {                  \
        Walk walk(frames * channels * height * width, channels, height, width);                                \
        look_up(codes, table, valid_table, values, valid, walk, n_stride, c_stride, y_stride, x_stride);       \
    }

LOOKUP(lookup_1_1, u8, u8)
LOOKUP(lookup_1_2, u8, u16)
LOOKUP(lookup_1_4, u8, u32)
LOOKUP(lookup_1_8, u8, u64)
LOOKUP(lookup_2_1, u16, u8)
LOOKUP(lookup_2_2, u16, u16)
LOOKUP(lookup_2_4, u16, u32)
LOOKUP(lookup_2_8, u16, u64)
